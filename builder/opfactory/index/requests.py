"""The cells that users have asked an index for. docs/reference/formats.md describes the folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path

from ..cell import PlannedCell
from ..ds_prebuilt_ops.spec.manifest import from_fields
from ..errors import InputError
from .record import DAMAGE, check_format
from .store import FolderStore


@dataclass(frozen=True)
class Wanted:
    cell: dict[str, str]
    count: int
    last: str
    """When it was last asked for: in UTC, in the form of ISO 8601."""


class Requests:
    """A file for each cell, so the folder can never hold more than a matrix allows."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name the one that `serve --requests` has.")
        self._store = FolderStore(folder)

    def add(self, cell: PlannedCell) -> None:
        def counted(data: bytes | None) -> bytes:
            earlier = _parse(data)
            now = datetime.now(timezone.utc).isoformat()
            wanted = Wanted(cell.axes, 1 + (earlier.count if earlier else 0), now)
            return json.dumps({"format": 1, **asdict(wanted)}).encode()

        self._store.update(f"{cell.name}.json", counted)

    def of(self, cell: PlannedCell) -> Wanted | None:
        return _parse(self._store.read(f"{cell.name}.json"))

    def every(self) -> list[Wanted]:
        """The most wanted first."""
        found = []
        for name in (name for name in self._store.names("") if name.endswith(".json")):
            wanted = _parse(self._store.read(name))
            if wanted is None:
                raise InputError(f"{self._store.root / name} is not a request. Remove it.")
            found.append(wanted)
        return sorted(found, key=lambda wanted: (-wanted.count, wanted.last))

    def among(self, cells: Sequence[PlannedCell]) -> list[PlannedCell]:
        """Return the cells that were asked for. Nothing but a matrix says what is built."""
        by_axes = {frozenset(cell.axes.items()): cell for cell in cells}
        asked = (frozenset(wanted.cell.items()) for wanted in self.every())
        return [by_axes[axes] for axes in dict.fromkeys(asked) if axes in by_axes]


def _parse(data: bytes | None) -> Wanted | None:
    try:
        values = json.loads(data or b"")
        check_format(values, "a request")
        wanted = from_fields(Wanted, values)
        cell = {axis: str(value) for axis, value in wanted.cell.items()}
        return Wanted(cell, int(wanted.count), str(wanted.last))
    except DAMAGE:
        return None
