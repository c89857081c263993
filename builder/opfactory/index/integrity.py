"""Checks every file of an index against its record, and changes nothing."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from .pages import PACKAGES
from .static import StaticIndex


def problems(index: StaticIndex) -> Iterator[str]:
    records = index.records()
    for name in sorted(set(index.filenames()) - set(records)):
        yield f"{name} has no record. Run `opfactory reindex`."
    for name, record in records.items():
        for path, sha256, fix in (
            (name, record.sha256, "Restore it, or remove it and run `opfactory reindex`."),
            (f"{name}.metadata", record.metadata_sha256, "Run `opfactory reindex`."),
        ):
            data = index.store.read(f"{PACKAGES}/{path}")
            if sha256 and data is None:
                yield f"{path} is missing. {fix}"
            elif sha256 and hashlib.sha256(data or b"").hexdigest() != sha256:
                yield f"{path} does not match the hash in its record. {fix}"
