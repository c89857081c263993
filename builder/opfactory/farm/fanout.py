"""Deals cells out to CI jobs, each of which selects its own through ``--only``."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..cell import Cell, Release
from ..ds_prebuilt_ops.spec.names import numbers

GITHUB_JOB_LIMIT = 256

TOLERATED_IMBALANCE = 1.25
"""How much longer the longest job may get, for the sake of one torch release per job."""

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)


@dataclass(frozen=True)
class Batch:
    """The cells of one job. They are all for one machine type."""

    cells: tuple[Cell, ...]

    @property
    def arch(self) -> str:
        return self.cells[0].arch

    @property
    def name(self) -> str:
        torches = _distinct(cell.torch_build for cell in self.cells)
        pythons = _distinct(cell.python for cell in self.cells)
        return f"torch {' '.join(torches)}, Python {' '.join(pythons)}, {self.arch}"

    @property
    def selections(self) -> list[list[str]]:
        """The arguments of one ``opfactory build`` each.

        ``--only`` selects every combination of its values. So a selection is a full grid of this
        batch's cells, and takes in no other, whatever else the matrix holds.
        """
        selections = []
        for (torch, cuda, arch), cells in _group(self.cells, _downloads).items():
            by_python = _group(cells, lambda cell: cell.python)
            rows = [(python, _deepspeed_values(own)) for python, own in by_python.items()]
            for deepspeeds, alike in _group(rows, lambda row: row[1]).items():
                options = [f"deepspeed={value}" for value in deepspeeds]
                options += [f"python={','.join(python for python, _ in alike)}"]
                options += [f"torch={torch}", f"cuda={cuda}", f"arch={arch}"]
                selections.append([word for option in options for word in ("--only", option)])
        return selections


def batches(cells: Sequence[Cell], limit: int = GITHUB_JOB_LIMIT) -> list[Batch]:
    """Give each cell a job. Past the limit, cells that share downloads share one."""
    if len(cells) <= limit:
        return [Batch((cell,)) for cell in cells]
    # Python comes before DeepSpeed, as each Python has a torch wheel of its own to download.
    ordered = sorted(
        cells, key=lambda cell: (cell.arch, numbers(cell.torch), cell.cuda, numbers(cell.python))
    )
    mixed = _cut_evenly(list(_group(ordered, lambda cell: cell.arch).values()), limit)
    apart = _cut_evenly(list(_group(ordered, _downloads).values()), limit)
    if len(apart) <= limit and _longest(apart) <= _longest(mixed) * TOLERATED_IMBALANCE:
        return apart
    return mixed


def effort(cell: Cell) -> int:
    """A rough measure of build time: six GPU architectures are taken to double an op's."""
    return len(cell.ops) * (6 + len(cell.gpu_arch))


def _cut_evenly(runs: list[list[Cell]], limit: int) -> list[Batch]:
    """Cut runs of cells into at most ``limit`` batches, the longest as short as can be."""
    total = sum(effort(cell) for run in runs for cell in run)
    capacity = bisect.bisect_left(
        range(total), True, key=lambda capacity: len(_cut(runs, capacity)) <= limit
    )
    return _cut(runs, capacity)


def _cut(runs: list[list[Cell]], capacity: int) -> list[Batch]:
    pieces: list[list[Cell]] = []
    for run in runs:
        room = 0
        for cell in run:
            if effort(cell) > room:
                pieces.append([])
                room = capacity
            pieces[-1].append(cell)
            room -= effort(cell)
    return [Batch(tuple(piece)) for piece in pieces]


def _longest(found: list[Batch]) -> int:
    return max(sum(map(effort, batch.cells)) for batch in found)


def _downloads(cell: Cell) -> tuple[str, str, str]:
    return cell.torch, cell.cuda, cell.arch


def _deepspeed_values(cells: list[Cell]) -> tuple[str, ...]:
    """Releases go in one comma list. A fork stands alone, as its name may hold a comma."""
    releases = ",".join(str(c.deepspeed) for c in cells if isinstance(c.deepspeed, Release))
    forks = [str(c.deepspeed) for c in cells if not isinstance(c.deepspeed, Release)]
    return tuple(value for value in (releases, *forks) if value)


def _group(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
