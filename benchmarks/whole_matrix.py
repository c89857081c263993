"""Estimates the CPU hours of the shipped matrix from three of its cells."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from opfactory import matrix
from opfactory.verify import OpenWheel, verify

from .bench import Bench, Row
from .factory import CPU_TORCH, CUDA_TORCH

_MATRIX = Path(__file__).parents[1] / "matrix.yaml"


def estimate(bench: Bench) -> Iterator[Row]:
    recipes = bench.job.recipes
    cells = matrix.expand(matrix.read(_MATRIX, None, recipes), recipes).cells
    cuda = [cell for cell in cells if cell.cuda != "cpu"]
    stacks = len({(cell.deepspeed, cell.torch, cell.cuda, cell.arch) for cell in cuda})
    # CPU cells are the small part, so each counts as cold.
    samples = [
        ("CPU cell", CPU_TORCH, "3.11", len(cells) - len(cuda)),
        ("CUDA cell, first Python", CUDA_TORCH, "3.11", stacks),
        ("  each further Python", CUDA_TORCH, "3.13", len(cuda) - stacks),
    ]
    bench.forget_objects()
    total = 0.0
    for what, torch, python, count in samples:
        seconds = _cpu_seconds(bench, torch, python)
        total += count * seconds
        yield Row(what, f"{seconds:.0f} CPU s, {count} cells")
    yield Row(f"estimate for {len(cells)} cells", f"{total / 3600:.0f} CPU hours")


def _cpu_seconds(bench: Bench, torch: str, python: str) -> float:
    """Of building and verifying, in this process and all that it starts."""
    cell, stack = bench.fetch(torch=torch, python=python, ops="training")
    start = sum(os.times()[:4])
    verify(bench.job, OpenWheel.read(bench.build(cell, stack).wheel), stack)
    return sum(os.times()[:4]) - start
