"""What the verify stage hands on to an index."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Verified:
    """What the verify stage did with one file of an op."""

    op: str
    accelerators: list[str]
    instruction_set: str
    checks: list[str]
    """Of: linked, loaded, run on a CPU, run under emulation, run on a GPU."""
