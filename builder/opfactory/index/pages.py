"""The pages that installers read: PEP 503 HTML and PEP 691 JSON."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from .record import Record

PACKAGES = "packages"

_META = {"api-version": "1.1"}


def root_html(projects: Iterable[str]) -> bytes:
    return _html("Simple index", (f'<a href="{name}/">{name}</a>' for name in projects))


def root_json(projects: Iterable[str]) -> bytes:
    return json.dumps({"meta": _META, "projects": [{"name": name} for name in projects]}).encode()


def project_html(project: str, records: Iterable[Record]) -> bytes:
    return _html(f"Links for {project}", map(_anchor, records))


def project_json(project: str, records: list[Record]) -> bytes:
    versions = list(dict.fromkeys(record.version for record in records))
    files = [_file(record) for record in records]
    return json.dumps(
        {"meta": _META, "name": project, "versions": versions, "files": files}
    ).encode()


def _url(record: Record) -> str:
    # Relative, so that the index can move. Quoted, as S3 reads a + as a space.
    return f"../../{PACKAGES}/{quote(record.filename)}"


def _anchor(record: Record) -> str:
    metadata = record.metadata_sha256 and f"sha256={record.metadata_sha256}"
    attributes = {
        "href": f"{_url(record)}#sha256={record.sha256}",
        "data-requires-python": record.requires_python,
        "data-core-metadata": metadata,
        "data-dist-info-metadata": metadata,  # Its name before PEP 714.
        "data-yanked": record.yanked,
    }
    text = "".join(
        f' {key}="{html.escape(value)}"' for key, value in attributes.items() if value is not None
    )
    return f"<a{text}>{html.escape(record.filename)}</a>"


def _file(record: Record) -> dict[str, Any]:
    return {
        "filename": record.filename,
        "url": _url(record),
        "hashes": {"sha256": record.sha256},
        "size": record.size,
        "requires-python": record.requires_python,
        # Not under its old name too: pip 22.3 to 23.1 crash on that key in JSON.
        "core-metadata": {"sha256": record.metadata_sha256} if record.metadata_sha256 else False,
        "yanked": record.yanked is not None and (record.yanked or True),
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
    return "\n".join(lines).encode()
