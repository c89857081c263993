"""What `revision: auto` last compiled a cell from, so that it does not try the same again."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from ..ds_prebuilt_ops.spec.manifest import from_fields
from .record import DAMAGE, check_format
from .store import Store

FOLDER = ".attempts"


@dataclass(frozen=True)
class Attempt:
    wheel: str
    """The cell's newest on the index afterwards. The attempt may have published none."""
    inputs: str
    """A hash of the cell's inputs."""
    factory: str
    """A hash of the factory's code."""
    yanked: list[int]
    """The revisions that were yanked then."""
    withheld: list[str]
    """The releases that were left out, since their ops came out as the yanked ones."""


def keep(store: Store, attempt: Attempt) -> None:
    data = json.dumps({"format": 1, **asdict(attempt)}, indent=1).encode()
    store.update(f"{FOLDER}/{attempt.wheel}.json", lambda _: data)


def after(store: Store, wheel: str) -> Attempt | None:
    """Return the last attempt that left this wheel as its cell's newest."""
    try:
        data = json.loads(store.read(f"{FOLDER}/{wheel}.json") or b"")
        check_format(data, f"{FOLDER}/{wheel}.json")
        return from_fields(Attempt, data)
    except DAMAGE:
        return None
