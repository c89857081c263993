"""Cuts a list of cells into parts that take about equally long, for shards and for CI jobs."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence

from ..cell import PlannedCell, Release
from ..ds_prebuilt_ops.spec.names import numbers

TOLERATED_IMBALANCE = 1.25
"""How much longer the longest part may get, for the sake of cells that share work."""

_Part = list[PlannedCell]


def partition(cells: Sequence[PlannedCell], count: int, then_by: str) -> list[_Part]:
    """Return at most ``count`` parts. They depend on nothing but the cells.

    The cells of one torch stay together if they can, or else those that agree in ``then_by`` too.
    """
    last = "python" if then_by == "deepspeed" else "deepspeed"
    # A fork's path differs between machines. Its place in the matrix does not.
    origins = dict.fromkeys(cell.deepspeed for cell in cells)
    forks = [origin for origin in origins if not isinstance(origin, Release)]

    def place(cell: PlannedCell) -> list[tuple[tuple[int, ...], str]]:
        values = cell.axes
        if cell.deepspeed in forks:
            values["deepspeed"] = f"fork {forks.index(cell.deepspeed)}"
        axes = ("arch", "torch", "cuda", then_by, last)
        return [(numbers(values[axis]), values[axis]) for axis in axes]

    def together(depth: int) -> list[_Part]:
        groups = itertools.groupby(sorted(cells, key=place), lambda cell: place(cell)[:depth])
        return [list(group) for _, group in groups]

    splits = [_cut_evenly(together(depth), count) for depth in (3, 4, 5)]
    limit = min(map(_longest, splits)) * TOLERATED_IMBALANCE
    return next(split for split in splits if _longest(split) <= limit)


def effort(cell: PlannedCell) -> int:
    """A rough measure of build time: six GPU architectures are taken to double an op's."""
    return len(cell.ops) * (6 + len(cell.gpu_arch))


def _cut_evenly(groups: list[_Part], count: int) -> list[_Part]:
    """Join neighbouring groups into at most ``count`` parts, the longest as short as can be."""
    efforts = [sum(map(effort, group)) for group in groups]

    def cut(capacity: int) -> list[_Part]:
        parts: list[_Part] = []
        room = 0
        for group, needed in zip(groups, efforts, strict=True):
            if needed > room:
                parts.append([])
                room = capacity
            parts[-1] += group
            room -= needed
        return parts

    return cut(
        bisect.bisect_left(range(sum(efforts)), True, key=lambda one: len(cut(one)) <= count)
    )


def _longest(parts: list[_Part]) -> int:
    return max((sum(map(effort, part)) for part in parts), default=0)
