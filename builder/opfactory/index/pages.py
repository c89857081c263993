"""The pages that installers read: PEP 503 HTML and PEP 691 JSON."""

from __future__ import annotations

import functools
import html
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from .record import Record

PACKAGES = "packages"

File = dict[str, Any]
"""An entry of a project's page, with the keys of PEP 691."""

_META = {"api-version": "1.1"}


@functools.cache
def path_of(filename: str) -> str:
    """Quoted, as S3 reads a + as a space."""
    # Piece by piece, since quote() is ten times as quick when it has nothing to do.
    return f"{PACKAGES}/{'%2B'.join(map(quote, filename.split('+')))}"


def root_html(projects: Iterable[str]) -> bytes:
    return _html("Simple index", (f'<a href="{name}/">{name}</a>' for name in projects))


def root_json(projects: Iterable[str]) -> bytes:
    return json.dumps({"meta": _META, "projects": [{"name": name} for name in projects]}).encode()


def project_html(project: str, records: Iterable[Record]) -> bytes:
    return files_html(project, map(_file, records))


def project_json(project: str, records: list[Record]) -> bytes:
    return files_json(project, [record.version for record in records], list(map(_file, records)))


def files_html(project: str, files: Iterable[File]) -> bytes:
    return _html(f"Links for {project}", map(_anchor, files))


def files_json(project: str, versions: Iterable[str], files: list[File]) -> bytes:
    # Version 1.1 promises each file's size, which an upstream's HTML does not tell.
    meta = _META if all("size" in file for file in files) else {"api-version": "1.0"}
    listed = list(dict.fromkeys(versions))
    return json.dumps({"meta": meta, "name": project, "versions": listed, "files": files}).encode()


def _anchor(file: File) -> str:
    def first(hashes: dict[str, str]) -> str:
        name = "sha256" if "sha256" in hashes else next(iter(hashes))
        return f"{name}={hashes[name]}"

    metadata, yanked = file.get("core-metadata") or None, file.get("yanked") or None
    metadata = metadata and ("true" if metadata is True else first(metadata))
    attributes = {
        "href": file["url"] + (f"#{first(file['hashes'])}" if file["hashes"] else ""),
        "data-requires-python": file.get("requires-python"),
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,  # Its name before PEP 714.
        "data-yanked": "" if yanked is True else yanked,
        "data-upload-time": file.get("upload-time"),
    }
    text = "".join(
        f' {key}="{html.escape(value)}"' for key, value in attributes.items() if value is not None
    )
    return f"<a{text}>{html.escape(file['filename'])}</a>"


def _file(record: Record) -> File:
    return {
        "filename": record.filename,
        "url": f"../../{path_of(record.filename)}",  # Relative, so that the index can move.
        "hashes": {"sha256": record.sha256},
        "size": record.size,
        "requires-python": record.requires_python,
        # Not under its old name too: pip 22.3 to 23.1 crash on that key in JSON.
        "core-metadata": {"sha256": record.metadata_sha256} if record.metadata_sha256 else False,
        "yanked": record.yanked is not None and (record.yanked or True),
        **({"upload-time": record.uploaded} if record.uploaded else {}),
    }


def _html(title: str, anchors: Iterable[str]) -> bytes:
    lines = [
        "<!DOCTYPE html>",
        '<html><head><meta charset="utf-8">',
        f'<meta name="pypi:repository-version" content="{_META["api-version"]}">',
        f"<title>{title}</title></head><body>",
        *(f"{anchor}<br>" for anchor in anchors),
        "</body></html>\n",
    ]
    return "\n".join(lines).encode(errors="replace")
