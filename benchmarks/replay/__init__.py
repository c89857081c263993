"""Replays DeepSpeed's releases against an index that only `build --matrix --upgrade` tends."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial

from opfactory.ds_prebuilt_ops.spec.names import numbers

from ..bench import Bench, Row
from ..runs import Factory
from .team import Day, Team
from .upstream import Upstream

FIRST, GPU_RELEASES, GPU_ARCH = "0.18.0", 3, "8.0"


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("replay").add_argument
    add("--first", default=FIRST, help="the last release that the recipes list (%(default)s)")
    add("--last", help="the last release to offer (the newest)")
    add("--gpu-releases", type=int, default=GPU_RELEASES, help="how many get GPU ops (%(default)s)")
    add("--gpu-arch", default=GPU_ARCH, help="their architecture (%(default)s)")


def with_options(options: argparse.Namespace) -> Callable[[Bench], Iterator[Row]]:
    names = ("first", "last", "gpu_releases", "gpu_arch")
    return partial(measure, **{name: getattr(options, name) for name in names})


def measure(
    bench: Bench,
    first: str = FIRST,
    last: str | None = None,
    gpu_releases: int = GPU_RELEASES,
    gpu_arch: str = GPU_ARCH,
) -> Iterator[Row]:
    with Upstream.serve() as upstream:
        releases = [
            one
            for one in upstream.releases
            if numbers(first) <= numbers(one) <= numbers(last or one)
        ]
        if releases[:1] != [first] or not releases[1:]:
            raise SystemExit("--first must be a release of DeepSpeed, and come before --last.")
        yield from _replay(bench, upstream, "CPU ops", releases, cuda="cpu")
        if gpu_releases > 0:
            keys = {"cuda": bench.job.recipes.portable.cuda, "gpu_arch": gpu_arch}
            yield from _replay(bench, upstream, "GPU ops", releases[-gpu_releases - 1 :], **keys)


def _replay(
    bench: Bench, upstream: Upstream, what: str, releases: list[str], **keys: str
) -> Iterator[Row]:
    """The first release starts the index, from no objects. The others are new to the recipes."""
    first, *later = releases
    factory = Factory.new(bench)
    variables = {"OPFACTORY_CACHE": str(factory.folder / "cache")}
    team = Team.start(bench.job, factory.folder, upstream, first, variables, **keys)
    start = team.live_through(first)
    yield Row(f"{what}: a first index, of {first}", _figure(start))
    days = []
    for release in later:
        days.append(day := team.live_through(release))
        if day.ops_changed or day.trouble:
            yield Row(f"  {release}", _figure(day))
        else:
            yield Row(f"  {release}", _figure(day), "60 s", day.cpu_seconds <= 60)
    alone = sum(not day.trouble for day in days)
    yield Row("  needed no person", f"{alone} of {len(days)}", "all", alone == len(days))
    times = [team.quiet_day() for _ in range(5)]
    median = statistics.median(times)
    figure = f"{median:.2f} s by the clock, at most {max(times):.2f} s"
    yield Row("  a run with nothing new", figure, "5 s", median <= 5)


def _figure(day: Day) -> str:
    ops = f"changed {', '.join(day.ops_changed)}" if day.ops_changed else "no op changed"
    trouble = f"; {day.trouble}" if day.trouble else ""
    return f"{day.cpu_seconds:.0f} CPU s, {ops}{trouble} "
