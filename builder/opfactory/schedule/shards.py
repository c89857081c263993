"""Splits a plan between machines that do not talk to each other."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..cell import PlannedCell
from ..errors import InputError
from .partition import partition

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

    def take(self, cells: Sequence[PlannedCell]) -> list[PlannedCell]:
        """Depends on nothing but the cells, so every machine gets the same answer."""
        # By DeepSpeed, whose Pythons share their device code.
        parts = partition(cells, self.count, "deepspeed")
        return parts[self.number - 1] if self.number <= len(parts) else []
