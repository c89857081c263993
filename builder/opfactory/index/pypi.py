"""Sets out the files of a folder's index that PyPI lacks, for a trusted publisher to upload.

Usage: python -m opfactory.index.pypi INDEX SIMPLE_URL FOLDER. Each project gets a folder in FOLDER,
and the names of those that have any file are printed, as JSON.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ..ds_prebuilt_ops.errors import PrebuiltOpsError
from ..ds_prebuilt_ops.resolver.simple import Client
from ..ds_prebuilt_ops.spec.names import BINARY, LOADER, PORTABLE
from ..errors import FactoryError, InputError
from . import StaticIndex, existing_index, open_static
from .record import Record


def lacking(index: StaticIndex, simple_url: str) -> list[Record]:
    """Each project comes before those that require it."""
    if index.serves(BINARY):
        raise InputError(
            "the index has exact wheels, whose versions PyPI refuses. "
            "Publish from an index that has only portable ones."
        )
    found = []
    records = [one for one in index.records().values() if one.is_offered and one.yanked is None]
    needed = {name for one in records if one.binary for name in one.binary.supplement_files}
    supplements = [one for one in records if one.filename in needed]
    ours = [*supplements, *(one for one in records if one.project in (PORTABLE, LOADER))]
    for project in (*sorted({one.project for one in supplements}), PORTABLE, LOADER):
        held = {link.filename: link for link in Client().project(simple_url, project)}
        for record in (one for one in ours if one.project == project):
            if record.filename not in held:
                found.append(record)
            elif held[record.filename].hashes.get("sha256") != record.sha256:
                raise FactoryError(
                    f"{simple_url} has {record.filename} with other contents, so it was published "
                    "from another index. Restore that index's files, and run this again."
                )
    return found


def main(location: str, simple_url: str, folder: str) -> None:
    index = open_static(existing_index(location), to_write=False)
    records = lacking(index, simple_url)
    for record in records:
        Path(folder, record.project).mkdir(parents=True, exist_ok=True)
        Path(folder, record.project, record.filename).write_bytes(index.read(record.filename))
    print(json.dumps(list(dict.fromkeys(record.project for record in records))))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (FactoryError, PrebuiltOpsError) as error:
        sys.exit(f"error: {error}")
