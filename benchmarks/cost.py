"""What cells of the `training` set cost in CPU seconds, verification included."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfactory.recipes import ShortcutsFile, matches

from . import baseline, sameness
from .bench import Bench, Row
from .factory import CPU_TORCH, CUDA_TORCH
from .runs import RELEASED, Cost, Factory

_ONE_GPU: dict[str, Any] = {"torch": CUDA_TORCH, "gpu_arch": ["9.0"]}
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
    sides = Factory.new(bench), Factory.new(bench, RELEASED)
    ours, theirs = (side.build(deepspeed="0.20.3", python="3.11", **_ONE_GPU).cpu for side in sides)
    yield Row.ratio(f"one GPU, 0.20.3, against {RELEASED}", ours, theirs, 2.5)
    yield from sameness.compare(bench.job, *(side.wheels[0] for side in sides))
    ours, theirs = (side.build(deepspeed="0.20.3", python="3.12", **_ONE_GPU).cpu for side in sides)
    yield Row.ratio("  one more Python", ours, theirs, 3)


def one_gpu_old(bench: Bench) -> Iterator[Row]:
    """Without a GPU driver, the released factory fails this cell's verification.

    Its time then lacks the checks under qemu, so the ratio is a little too low.
    """
    ours = Factory.new(bench).build(deepspeed="0.16.9", **_ONE_GPU)
    theirs = Factory.new(bench, RELEASED).build(may_fail=True, deepspeed="0.16.9", **_ONE_GPU)
    yield Row.ratio(f"one GPU, 0.16.9, against {RELEASED}", ours.cpu, theirs.cpu, 4)


def old_kernels(bench: Bench) -> Iterator[Row]:
    """An older release has other .cu files. This compares them with and without the shortcuts."""
    ops = ["fused_adam", "fused_lamb", "fused_lion", "quantizer"]
    cell, stack = bench.fetch(deepspeed="0.16.9", ops=ops, **_ONE_GPU)
    none = ShortcutsFile(format="1", shortcuts=[])
    plain = replace(
        bench, job=replace(bench.job, recipes=replace(bench.job.recipes, shortcuts=none))
    )
    yield from sameness.compare(
        bench.job, *(one.build(cell, stack).wheel for one in (bench, plain))
    )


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


def _setup_py(bench: Bench, **keys: Any) -> tuple[Cost, Path]:
    cell, stack = bench.fetch(ops="training", **keys)
    built: list[Path] = []
    cost = Cost.of(lambda: built.append(baseline.setup_py(bench, cell, stack)[0]))
    return cost, built[0]
