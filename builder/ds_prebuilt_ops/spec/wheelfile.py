"""Writes a wheel whose bytes depend on its contents alone.

Two build backends use this where only the standard library is certain to be there:
the selector's, and a cell's, which gets a copy of the file.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

_EPOCH = (1980, 1, 1, 0, 0, 0)


def dist_info(name: str, version: str) -> str:
    return f"{name.replace('-', '_')}-{version}.dist-info"


def write_wheel(
    folder: Path, name: str, version: str, tag: str, files: Mapping[str, bytes]
) -> Path:
    """Write ``files``, which must include the METADATA, and add WHEEL and RECORD."""
    info = dist_info(name, version)
    pure = "true" if "-none-" in tag else "false"
    wheel = f"Wheel-Version: 1.0\nGenerator: opfactory\nRoot-Is-Purelib: {pure}\nTag: {tag}\n"
    contents = {**files, f"{info}/WHEEL": wheel.encode()}
    contents.pop(f"{info}/RECORD", None)
    # pip writes them in this order. A .pth file should not be there before what it imports.
    names = sorted(contents, key=lambda name: (name.startswith(info), name.endswith(".pth"), name))
    members = [(member, contents[member]) for member in names]

    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    for member, data in members:
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        rows.writerow((member, f"sha256={digest}", len(data)))
    rows.writerow((f"{info}/RECORD", "", ""))

    path = folder / f"{info.removesuffix('.dist-info')}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in [*members, (f"{info}/RECORD", record.getvalue().encode())]:
            entry = zipfile.ZipInfo(member, _EPOCH)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def read_wheel(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {
            entry.filename: archive.read(entry)
            for entry in archive.infolist()
            if not entry.is_dir()
        }
