"""Splits a plan between machines that do not talk to each other."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..cell import Cell, Release
from ..errors import InputError
from .fanout import TOLERATED_IMBALANCE, effort

_MOST = 100_000


@dataclass(frozen=True)
class Shard:
    number: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Shard:
        found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
        if not (found and 1 <= int(found[1]) <= int(found[2]) <= _MOST):
            raise InputError(
                f"--shard {text}: write it as I/N, with I from 1 to N and N at most {_MOST}, like "
                "--shard 1/4. Add 1 to an index that starts at 0."
            )
        return cls(int(found[1]), int(found[2]))

    def take(self, cells: Sequence[Cell]) -> list[Cell]:
        """Depends on nothing but the cells, so every machine gets the same answer."""
        # From the coarsest split to single cells: the coarser, the more work is shared.
        splits = [_deal(cells, depth, self.count) for depth in (3, 4, 5)]
        limit = min(map(_longest, splits)) * TOLERATED_IMBALANCE
        split = next(split for split in splits if _longest(split) <= limit)
        return split[self.number - 1] if self.number <= len(split) else []


def _kinship(cell: Cell, forks: list[object]) -> tuple[str, ...]:
    """One torch shares downloads. One DeepSpeed on it shares device code between its Pythons."""
    # A fork's path differs between machines. Its place in the matrix does not.
    origin = cell.deepspeed
    name = origin.version if isinstance(origin, Release) else f"fork {forks.index(origin)}"
    return cell.arch, cell.torch, cell.cuda, name, cell.python


def _deal(cells: Sequence[Cell], depth: int, count: int) -> list[list[Cell]]:
    origins = dict.fromkeys(cell.deepspeed for cell in cells)
    forks: list[object] = [origin for origin in origins if not isinstance(origin, Release)]
    groups: dict[tuple[str, ...], list[Cell]] = {}
    for cell in sorted(cells, key=lambda cell: _kinship(cell, forks)):
        groups.setdefault(_kinship(cell, forks)[:depth], []).append(cell)
    shards: list[list[Cell]] = [[] for _ in range(min(count, len(groups)))]
    loads = [0] * len(shards)
    for group in sorted(groups.values(), key=lambda group: -sum(map(effort, group))):
        lightest = loads.index(min(loads))
        shards[lightest] += group
        loads[lightest] += sum(map(effort, group))
    return shards


def _longest(split: list[list[Cell]]) -> int:
    return max((sum(map(effort, shard)) for shard in split), default=0)
