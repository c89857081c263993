"""What a cell of the `training` set costs from no objects, in CPU seconds, against setup.py."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from . import baseline, sameness
from .bench import Bench, Row
from .factory import CPU_TORCH, CUDA_TORCH
from .runs import Factory, cpu_seconds


def cold_cpu(bench: Bench) -> Iterator[Row]:
    ours = Factory.new(bench).build(torch=CPU_TORCH)
    yield Row.ratio("cold CPU cell, against setup.py", ours, _setup_py(bench, CPU_TORCH)[1], 1)


def every_gpu(bench: Bench) -> Iterator[Row]:
    factory = Factory.new(bench)
    ours = factory.build(torch=CUDA_TORCH)
    wheel, theirs = _setup_py(bench, CUDA_TORCH)
    yield Row.ratio("cold CUDA cell, against setup.py", ours, theirs, 1)
    yield from sameness.compare(bench.job, factory.wheels[0], wheel)


def _setup_py(bench: Bench, torch: str) -> tuple[Path, float]:
    cell, stack = bench.fetch(ops="training", torch=torch)
    return cpu_seconds(lambda: baseline.setup_py(bench, cell, stack))
