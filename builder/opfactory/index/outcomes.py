"""How each cell's last build into an index ended. docs/reference/formats.md describes the files."""

from __future__ import annotations

import contextlib
import json
from dataclasses import asdict, dataclass
from typing import Literal

from ..ds_prebuilt_ops.spec.manifest import from_fields
from .record import DAMAGE, check_format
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
    data = json.dumps({"format": 1, **asdict(outcome)}, indent=1).encode()
    with contextlib.suppress(OSError):  # A full disk may be what has failed the cell.
        store.update(f"{FOLDER}/{outcome.name}.json", lambda _: data)


def of(store: Store, name: str) -> BuildOutcome | None:
    try:
        data = json.loads(store.read(f"{FOLDER}/{name}.json") or b"")
        check_format(data, f"the outcome of {name}")
        return from_fields(BuildOutcome, data)
    except DAMAGE:
        return None


def failures(store: Store) -> list[BuildOutcome]:
    found = (of(store, name.removesuffix(".json")) for name in sorted(store.names(FOLDER)))
    return [outcome for outcome in found if outcome and outcome.outcome == "failed"]
