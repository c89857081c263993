"""What the portable wheel of every op and release costs to build, to hold and to load."""

from __future__ import annotations

import argparse
import csv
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
from opfactory.provision.stack import Stack
from opfactory.schedule.overlap import taking_turns
from opfactory.system.process import Command, Log, bare_environment
from opfactory.verify import OpenWheel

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
        root, step = project.layout.root, '"$$PYTHON" -I -S compile_object.py'
        graph = (root / "build.ninja").read_text()
        graph = graph.replace(step, f"NVCC_PREPEND_FLAGS=--time=$out.csv {step}")
        (root / "build.ninja").write_text(graph)
        wheel, times = compile_times(project, partial(super().build_wheel, job, project, folder))
        chains = (
            total - _beside_the_slowest(root / f"{name}.csv") for name, total in times.items()
        )
        self.longest = max(self.longest, *chains)
        return wheel


def _beside_the_slowest(phases: Path) -> float:
    """Add up nvcc's seconds for each GPU but the slowest. With spare cores they run beside it."""
    seconds: dict[str, float] = defaultdict(float)
    for row in csv.reader(phases.read_text().splitlines()) if phases.exists() else ():
        if row[1].strip() in ("cicc", "ptxas"):
            seconds[row[4].partition("_")[2]] += float(row[6]) / 1000
    return sum(sorted(seconds.values())[:-1])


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
    hours = seconds / 3600
    yield Row(f"{len(cell.releases)} releases", f"{hours:.2f} CPU h", "6 h", hours <= 6)
    figure = f"{chain:.0f} s, {chain / seconds:.2f} of that"
    yield Row("  its longest chain", figure, "0.1", chain <= seconds / 10)
    yield from compare(bench, stack, OpenWheel.read(wide).paths, [narrow])


def compare(bench: Bench, stack: Stack, wide: list[Path], narrow: list[Path]) -> Iterator[Row]:
    sizes = [path.stat().st_size / 1e6 for path in wide]
    figure = f"{' and '.join(f'{size:.1f}' for size in sizes)} MB"
    yield Row("  its files", figure, "100 MB", max(sizes) <= 100)
    loader = write_loader_wheel(bench.new_folder(), loader_version)
    variables = bare_environment(bench.new_folder(), os.defpath) | {"DS_ACCELERATOR": "cpu"}
    machines = [new_machine(bench, stack, variables, [*files, loader]) for files in (wide, narrow)]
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
