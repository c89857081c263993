"""Reads the stacks in a Pipfile.lock."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from . import dependencies
from .dependencies import Dependency, Indexes
from .found import Result, text_of
from .locks import check_format

_NEWEST_FORMAT = 6


def read(path: Path) -> list[Result]:
    lock = json.loads(text_of(path))
    meta = lock.pop("_meta")
    check_format(meta.get("pipfile-spec", _NEWEST_FORMAT), _NEWEST_FORMAT)
    sources = {source.get("name"): source["url"] for source in meta.get("sources", ())}
    requires = meta.get("requires", {})
    python = requires.get("python_full_version") or requires.get("python_version", "")
    # The other keys are `default`, `develop`, and any category that the project adds.
    listed = [
        _dependency(name, entry)
        for category in lock.values()
        for name, entry in category.items()
        if name.lower() in ("deepspeed", "torch")
    ]
    if not dependencies.wants_deepspeed(listed):
        return []
    # pipenv takes a package that names no index from the first.
    indexes = Indexes(list(sources.values())[:1], sources)
    return [dependencies.stack(path, listed, indexes, python)]


def _dependency(name: str, entry: dict[str, Any]) -> Dependency:
    return Dependency(
        name.lower(),
        SpecifierSet(entry.get("version", "").strip("*")),
        marker=entry.get("markers", ""),
        location=dependencies.location_in(entry),
        index=entry.get("index", ""),
    )
