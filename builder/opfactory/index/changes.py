"""Refuses to build a published revision again from other inputs."""

from __future__ import annotations

from typing import Any

from ..cell import Cell, Installed
from ..errors import FactoryError
from .record import Record


def refuse_changes(record: Record, inputs: dict[str, Any], cell: Cell) -> None:
    published = record.binary.inputs if record.binary else {}
    changes = "".join(
        f"\n  - {key}: was {_show(published[key])}, is now {_show(value)}"
        for key, value in inputs.items()
        if published.get(key, value) != value
    )
    if changes:
        following = cell.revision + 1
        by_flag = isinstance(cell.deepspeed, Installed)
        fix = (
            f"Add --revision {following}."
            if by_flag
            else f"Set `revision: {following}` in the matrix."
        )
        raise FactoryError(
            f"revision {cell.revision} of this cell is already published, from other inputs:"
            f"{changes}\nA published wheel never changes. {fix}"
        )


def _show(value: object) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value)
