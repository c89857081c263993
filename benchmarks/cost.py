"""What cells of the `training` set cost in CPU seconds, verification included."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from opfactory.recipes import matches

from . import baseline, sameness
from .bench import Bench, Row
from .factory import CPU_TORCH, CUDA_TORCH
from .runs import RELEASED, Cost, Factory

_UNCHANGED = ("0.18.1", "0.18.2")
"""The second changes no op. They are in the middle of all releases, in age and in cost."""


def every_gpu(bench: Bench) -> Iterator[Row]:
    factory = Factory.new(bench)
    ours = factory.build(torch=CUDA_TORCH)
    theirs, wheel = _setup_py(bench, torch=CUDA_TORCH)
    yield Row.ratio("cold CUDA cell, against setup.py", ours.cpu, theirs.cpu, 2)
    yield from sameness.compare(bench.job, factory.wheels[0], wheel)


def one_gpu(bench: Bench) -> Iterator[Row]:
    """The released factory compiles device code the plain way, so that is compared too."""
    for release, target in (("0.20.3", 2.5), ("0.16.9", 4)):
        sides = Factory.new(bench), Factory.new(bench, RELEASED)
        keys = {"deepspeed": release, "torch": CUDA_TORCH, "gpu_arch": ["9.0"]}
        ours, theirs = (side.build(python="3.11", **keys).cpu for side in sides)
        yield Row.ratio(f"one GPU, {release}, against {RELEASED}", ours, theirs, target)
        yield from sameness.compare(bench.job, *(side.wheels[0] for side in sides))
        if release == "0.20.3":
            ours, theirs = (side.build(python="3.12", **keys).cpu for side in sides)
            yield Row.ratio("  one more Python", ours, theirs, 3)


def releases(bench: Bench) -> Iterator[Row]:
    every = [name for name in bench.job.recipes.deepspeed.releases if matches(name, ">=0.15.0")]
    others = [name for name in every if name not in _UNCHANGED]
    factory = Factory.new(bench)
    cold, following = (factory.build(deepspeed=name, torch=CPU_TORCH) for name in _UNCHANGED)
    yield Row.ratio("the next release, against the cold cell", following.cpu, cold.cpu, 10)
    ten = factory.build(deepspeed=others[-10:], torch=CPU_TORCH)
    share = ten.cpu / ten.wall / len(os.sched_getaffinity(0))
    figure = f"{share:.1%}, in {ten.cpu:.0f} CPU s"
    yield Row("cores in use over ten cells", figure, "90%", share >= 0.9)
    rest = factory.build(deepspeed=others[:-10], torch=CPU_TORCH)
    yield Row(f"the other {len(others) - 10} releases", f"{rest.cpu:.0f} CPU s")
    assert len(factory.wheels) == len(every)
    average = (cold.cpu + following.cpu + ten.cpu + rest.cpu) / len(every)
    theirs, _ = _setup_py(bench, deepspeed=_UNCHANGED[0], torch=CPU_TORCH)
    yield Row.ratio(f"each of {len(every)} releases, against setup.py", average, theirs.cpu, 10)


def _setup_py(bench: Bench, **keys: object) -> tuple[Cost, Path]:
    cell, stack = bench.fetch(ops="training", **keys)
    built: list[Path] = []
    cost = Cost.of(lambda: built.append(baseline.setup_py(bench, cell, stack)[0]))
    return cost, built[0]
