"""Picks a few cells that stand for a whole matrix, for ``--sample``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction

from ..cell import PlannedCell, Release
from ..ds_prebuilt_ops.spec.names import numbers


def sample(cells: Sequence[PlannedCell]) -> list[PlannedCell]:
    """Return the corners, and enough other cells that every value of every axis occurs.

    The choice depends on the cells alone, and not on the order in which the matrix lists them.
    """
    values = {cell: tuple(cell.axes.items()) for cell in sorted(cells, key=_age)}
    supply = Counter(value for own in values.values() for value in own)
    used: Counter[tuple[str, str]] = Counter()
    chosen: set[PlannedCell] = set()

    def cost(cell: PlannedCell) -> tuple[Fraction, int]:
        # A rare value has few other chances to occur. After that, spread the values evenly.
        gain = sum(Fraction(1, supply[value]) for value in values[cell] if not used[value])
        return -Fraction(gain), sum(used[value] for value in values[cell])

    def take_one(candidates: Iterable[PlannedCell]) -> None:
        best = min(candidates, key=cost)
        chosen.add(best)
        used.update(values[best])

    for corner in _corners(list(values)):
        if chosen.isdisjoint(corner):
            take_one(corner)
    for value in sorted(supply, key=supply.__getitem__):
        if not used[value]:
            take_one(cell for cell, own in values.items() if value in own)
    return [cell for cell in cells if cell in chosen]


def _corners(cells: list[PlannedCell]) -> list[list[PlannedCell]]:
    """The oldest DeepSpeed on its newest torch, and the newest on its oldest. Forks have no age."""
    releases = [cell for cell in cells if isinstance(cell.deepspeed, Release)]
    corners = []
    for deepspeed_end, torch_end in ((min, max), (max, min)) if releases else ():
        deepspeed = deepspeed_end((str(cell.deepspeed) for cell in releases), key=numbers)
        own = [cell for cell in releases if str(cell.deepspeed) == deepspeed]
        torch = torch_end((cell.torch for cell in own), key=numbers)
        corners.append([cell for cell in own if cell.torch == torch])
    return corners


def _age(cell: PlannedCell) -> list[tuple[tuple[int, ...], str]]:
    return [(numbers(value), value) for value in cell.axes.values()]
