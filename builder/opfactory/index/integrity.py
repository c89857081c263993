"""Checks an index's files, records and pages against each other, and changes nothing."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from ..ds_prebuilt_ops.errors import IndexUnreadableError
from ..ds_prebuilt_ops.resolver.simple import parse_page
from . import metapackage, pages, records_file
from .pages import PACKAGES
from .static import StaticIndex, for_project

_REINDEX = "Run `opfactory reindex`."


def of_records(index: StaticIndex) -> Iterator[str]:
    """This one is quick. Without it, an index whose records cannot be read would look empty."""
    if not index.records() and index.filenames():
        yield f"{records_file.FILENAME} is damaged or missing, so no wheel is listed. {_REINDEX}"


def problems(index: StaticIndex) -> Iterator[str]:
    if unreadable := list(of_records(index)):
        yield from unreadable
        return
    yield from _of_files(index)
    yield from _of_pages(index)


def _of_files(index: StaticIndex) -> Iterator[str]:
    records = index.records()
    for name in sorted(set(index.filenames()) - set(records)):
        yield f"{name} has no record. {_REINDEX}"
    for name, record in records.items():
        for path, sha256, fix in (
            (name, record.sha256, "Restore it, or remove it and run `opfactory reindex`."),
            (f"{name}.metadata", record.metadata_sha256, _REINDEX),
        ):
            data = index.store.read(f"{PACKAGES}/{path}")
            if sha256 and data is None:
                yield f"{path} is missing. {fix}"
            elif sha256 and hashlib.sha256(data or b"").hexdigest() != sha256:
                yield f"{path} does not match the hash in its record. {fix}"
        needed = record.binary.supplement_files if record.binary and record.yanked is None else []
        for lacking in (one for one in needed if one not in records):
            yield f"{name} requires {lacking}, which is missing. Restore that, or yank the wheel."
        if (beside := index.sidecar_record(name)) is None:
            yield f"{name}.json is damaged or missing. {_REINDEX}"
        elif beside != record:
            yield f"{name}.json has a change, such as a yank, that the pages lack. {_REINDEX}"


def _of_pages(index: StaticIndex) -> Iterator[str]:
    """By what installers read from them, since an earlier release wrote other bytes."""
    records = list(index.records().values())
    projects = sorted({record.project for record in records})
    for project in projects:
        for suffix, render in (("html", pages.project_html), ("json", pages.project_json)):
            path = f"simple/{project}/index.{suffix}"
            page = index.store.read(path)
            if not page or _files_on(page) != _files_on(for_project(render, project, records)):
                yield f"{path} is missing, or disagrees with the records. {_REINDEX}"
    for path in ("simple/index.html", "simple/index.json") if projects else ():
        page = index.store.read(path) or b""
        if not all(project.encode() in page for project in projects):
            yield f"{path} is missing, or lacks a project. {_REINDEX}"
    try:
        has_selector, has_metapackage = index.has_current_selector(), metapackage.is_current(index)
    except Exception:  # Their hashes have been checked above, and say what is wrong.
        return
    if not has_selector:
        yield f"the newest selector does not list the wheels that are offered. {_REINDEX}"
    if not has_metapackage:
        yield f"the bare name does not bring the newest portable wheel. {_REINDEX}"


def _files_on(page: bytes) -> object:
    try:
        return {link.filename: (link.hashes, link.yanked) for link in parse_page("", page)}
    except IndexUnreadableError:
        return None
