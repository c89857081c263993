"""Merges a project's page with an upstream index's, so that a release here hides no other."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from ..ds_prebuilt_ops.errors import IndexUnreadableError
from ..ds_prebuilt_ops.resolver.simple import Client, Link
from . import pages


def merged(own: dict[str, Any], upstream: str, as_json: bool) -> bytes:
    """Of two files with one name, ours wins. While upstream is down, only ours are listed."""
    try:
        links = Client(timeout=10).project(upstream, own["name"])
    except IndexUnreadableError as error:
        logging.getLogger("uvicorn.error").warning("%s", error)
        links = []
    held = {file["filename"] for file in own["files"]}
    theirs = [_file(link) for link in links if link.filename not in held]
    if not as_json:
        return pages.files_html(own["name"], [*theirs, *own["files"]])
    versions = [*_versions(theirs), *own["versions"]]
    return pages.files_json(own["name"], versions, [*theirs, *own["files"]])


def _file(link: Link) -> pages.File:
    entry = link.entry
    if "href" not in entry:
        return {**entry, "url": link.url}
    name, _, value = link.href.partition("#")[2].partition("=")
    optional = {key: entry.get(f"data-{key}") for key in ("requires-python", "upload-time")}
    return {
        "filename": link.filename,
        "url": link.url,
        "hashes": {name: value} if value else {},
        "core-metadata": link.has_metadata,
        "yanked": link.yanked is not None and (link.yanked or True),
        **{key: text for key, text in optional.items() if text},
    }


def _versions(files: list[pages.File]) -> Iterator[str]:
    for name in (file["filename"] for file in files):
        with contextlib.suppress(ValueError):
            parse = parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename
            yield str(parse(name)[1])
