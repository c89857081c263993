"""What a cell of the `training` set costs from no objects, in CPU seconds, against setup.py."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.blueprint import resolve
from opfactory.cache import Cache
from opfactory.job import Job
from opfactory.project import Project

from . import baseline, sameness
from .bench import Bench, Row
from .factory import CPU_TORCH, CUDA_TORCH
from .runs import Factory, cpu_seconds


def compile_times(project: Project, build: Callable[[], Path]) -> tuple[Path, dict[str, float]]:
    """Return the project's wheel, and the CPU seconds of each object."""
    root, step = project.layout.root, '"$$PYTHON" -I -S compile_object.py'
    probe = shlex.quote(str(Path(__file__).with_name("probes") / "timed.py"))
    timed = f'"$$PYTHON" -I -S {probe} times $out {step}'
    (root / "build.ninja").write_text((root / "build.ninja").read_text().replace(step, timed))
    wheel = build()
    rows = map(str.split, (root / "times").read_text().splitlines())
    return wheel, {output: float(seconds) for output, seconds in rows}


class _Timing(HostBackend):
    """Notes the time of each compile that only one instruction set needs."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    def build_wheel(self, job: Job, project: Project, folder: Path) -> Path:
        root, sets = project.layout.root, project.manifest.instruction_sets
        wheel, times = compile_times(project, partial(super().build_wheel, job, project, folder))
        graph = (root / "build.ninja").read_text()
        # An op that has one file needs that on every CPU.
        single = [
            path
            for op in project.manifest.ops
            if not op.files.keys() - sets[:1]
            for path in op.files.values()
        ]
        for_all = "".join(
            line for line in graph.splitlines() if any(path in line for path in single)
        )
        for output, seconds in times.items():
            name = json.loads((root / f"{output}.json").read_text())["label"].split()[-1]
            if name in sets and output not in for_all:
                self.seconds[name] += round(seconds)
        return wheel


def cold_cpu(bench: Bench) -> Iterator[Row]:
    """For one instruction set alone, all work counts but the compiles for the others."""
    cell, _ = bench.fetch(ops="training", torch=CPU_TORCH)
    job, backend = replace(bench.job, cache=Cache(Factory.new(bench).folder / "cache")), _Timing()
    blueprint, folder = resolve(job, cell), bench.new_folder()
    ours = cpu_seconds(lambda: pipeline.produce(job, blueprint, backend, folder))[1]
    theirs = _setup_py(bench, CPU_TORCH)[1]
    yield Row("cold CPU cell, against setup.py", f"{ours:.0f} s against {theirs:.0f} s")
    yield Row.ratio("  for each instruction set", ours / len(backend.seconds), theirs, 1)
    for name, own in sorted(backend.seconds.items()):
        yield Row.ratio(f"  for {name} alone", ours - backend.seconds.total() + own, theirs, 1)


def every_gpu(bench: Bench) -> Iterator[Row]:
    factory = Factory.new(bench)
    ours = factory.build(torch=CUDA_TORCH)
    wheel, theirs = _setup_py(bench, CUDA_TORCH)
    yield Row("cold CUDA cell, against setup.py", f"{ours:.0f} s against {theirs:.0f} s")
    yield from sameness.compare(bench.job, factory.wheels[0], wheel)


def _setup_py(bench: Bench, torch: str) -> tuple[Path, float]:
    cell, stack = bench.fetch(ops="training", torch=torch)
    return cpu_seconds(lambda: baseline.setup_py(bench, cell, stack))
