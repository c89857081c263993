"""The small JSON files that builds leave in an index. One that is absent or damaged is none."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any, TypeVar

from ..ds_prebuilt_ops.spec.manifest import from_fields
from .record import DAMAGE, check_format
from .store import Store

_T = TypeVar("_T")


def write(store: Store, path: str, note: Any) -> None:
    data = json.dumps({"format": 1, **asdict(note)}, indent=1).encode()
    store.update(path, lambda _: data)


def read(store: Store, path: str, kind: type[_T], what: str) -> _T | None:
    """``what`` names the file if its format is too new."""
    try:
        data = json.loads(store.read(path) or b"")
        check_format(data, what)
        return from_fields(kind, data)
    except DAMAGE:
        return None
