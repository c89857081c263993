"""What `revision: auto` last compiled a cell from, so that it does not try the same again."""

from __future__ import annotations

from dataclasses import dataclass

from . import notes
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
    notes.write(store, f"{FOLDER}/{attempt.wheel}.json", attempt)


def after(store: Store, wheel: str) -> Attempt | None:
    """Return the last attempt that left this wheel as its cell's newest."""
    path = f"{FOLDER}/{wheel}.json"
    return notes.read(store, path, Attempt, path)
