"""How each cell's last build into an index ended. docs/reference/formats.md describes the files."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Literal

from . import notes
from .store import Store

FOLDER = ".outcomes"
"""Hidden, since it holds error messages and paths that are not for every installer to read."""


@dataclass(frozen=True)
class BuildOutcome:
    name: str
    cell: dict[str, str]
    revision: int
    outcome: Literal["built", "up to date", "failed"]
    wheel: str | None = None
    error: str | None = None
    ended: str | None = None
    """In UTC, in the form of ISO 8601."""
    seconds: float = 0
    log: str | None = None


def keep(store: Store, outcome: BuildOutcome) -> None:
    with contextlib.suppress(OSError):  # A full disk may be what has failed the cell.
        notes.write(store, f"{FOLDER}/{outcome.name}.json", outcome)


def of(store: Store, name: str) -> BuildOutcome | None:
    return notes.read(store, f"{FOLDER}/{name}.json", BuildOutcome, f"the outcome of {name}")


def failures(store: Store) -> list[BuildOutcome]:
    found = (of(store, name.removesuffix(".json")) for name in sorted(store.names(FOLDER)))
    return [outcome for outcome in found if outcome and outcome.outcome == "failed"]
