"""What the portable wheel of every op and release costs to build, to hold and to load."""

from __future__ import annotations

import argparse
import os
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.blueprint import resolve
from opfactory.cache import Cache
from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel
from opfactory.job import Job
from opfactory.project import Project
from opfactory.schedule.overlap import taking_turns
from opfactory.system.process import Command, Log, bare_environment

from .bench import Bench, Row, timed
from .cost import compile_times
from .machine import new_machine
from .runs import Factory, cpu_seconds


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("portable").add_argument
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a key of its matrix")


def with_options(options: argparse.Namespace) -> Callable[[Bench], Iterator[Row]]:
    return partial(measure, **dict(word.split("=", 1) for word in options.set))


@dataclass(frozen=True)
class _TimingLog(Log):
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def run(self, purpose: str, command: Command, **options: Any) -> str:
        output, seconds = timed(partial(super().run, purpose, command, **options))
        self.seconds[purpose].append(seconds)
        return output


class _TimingBackend(HostBackend):
    longest = 0.0

    def build_wheel(self, job: Job, project: Project, folder: Path) -> Path:
        wheel, times = compile_times(project, partial(super().build_wheel, job, project, folder))
        self.longest = max(self.longest, *times.values())
        return wheel


def measure(bench: Bench, **own: str) -> Iterator[Row]:
    recipe = bench.job.recipes.portable
    keys = {"deepspeed": recipe.deepspeed, "cuda": recipe.cuda, "ops": "all", **own}
    keys |= {"python": "any", "torch": "any"}
    (cell,), (newest, stack) = bench.matrix(**keys)[1], bench.fetch(**keys)
    log, backend = _TimingLog(bench.job.log.path), _TimingBackend()
    empty = replace(bench.job, cache=Cache(Factory.new(bench).folder / "cache"), log=log)
    with taking_turns(empty) as job:
        blueprint, before = resolve(job, cell), sum(os.times()[:2])
        work = partial(pipeline.produce, job, blueprint, backend, bench.new_folder())
        (wide, _), seconds = cpu_seconds(work)
        chain = sum(os.times()[:2]) - before + backend.longest + _other_steps(log.seconds)
        one = bench.matrix(**keys | {"deepspeed": str(newest.deepspeed)})[1][0]
        narrow = pipeline.produce(job, resolve(job, one), HostBackend(), bench.new_folder())[0]
    hours, megabytes = seconds / 3600, wide.stat().st_size / 1e6
    yield Row(f"{len(cell.releases)} releases", f"{hours:.2f} CPU h", "6 h", hours <= 6)
    figure = f"{chain:.0f} s, {chain / seconds:.2f} of that"
    yield Row("  its longest chain", figure, "0.1", chain <= seconds / 10)
    yield Row("  its size", f"{megabytes:.1f} MB", "100 MB", megabytes <= 100)

    loader = write_loader_wheel(bench.new_folder(), loader_version)
    variables = bare_environment(bench.new_folder(), os.defpath) | {"DS_ACCELERATOR": "cpu"}
    machines = [new_machine(bench, stack, variables, [wheel, loader]) for wheel in (wide, narrow)]
    _, *pairs = ([machine.first_load() for machine in machines] for _ in range(10))
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    figure = f"{ours * 1000:.1f} ms against {theirs * 1000:.1f} ms: {ours / theirs:.2f} times"
    yield Row("  its first load, against one release's", figure, "1.25", ours <= 1.25 * theirs)


def _other_steps(seconds: dict[str, list[float]]) -> float:
    """Add up what waits in line beside the longest compile, however many cores there are.

    A release's builders are asked at most six times. The checks run in three rounds: on the
    newest release, on all the others, and under qemu. cuobjdump's runs come one after another.
    """
    rounds = {"compiling": 0, "selftest": 3, "making an environment": 4}
    rounds |= {"cuobjdump": len(seconds["cuobjdump"])}
    return sum(
        sum(sorted(times, reverse=True)[: rounds.get(purpose, 6 if "setup.py" in purpose else 1)])
        for purpose, times in seconds.items()
    )
