"""Finds wheels that spare a build: on the user's indexes, and from earlier runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..cache import MARKER
from ..ds_prebuilt_ops.errors import IndexUnreadableError, PrebuiltOpsError
from ..ds_prebuilt_ops.resolver import query
from ..ds_prebuilt_ops.resolver.installers import Settings
from ..ds_prebuilt_ops.resolver.installers.pip import Pip
from ..ds_prebuilt_ops.resolver.installers.uv import Uv
from ..ds_prebuilt_ops.spec.fit import public
from ..errors import InputError
from ..existing import Existing
from ..job import Job
from ..verify import OpenWheel, contents

WHEELS = "wheels"
"""The kind of cache entry that holds a wheel which ``install`` built, and its record."""


def from_indexes(job: Job, found: Existing, url: str | None, folder: Path) -> Iterator[OpenWheel]:
    """Download each index's choice. One that was not named here may be down."""
    for settings in _places(found, url):
        try:
            chosen = query.resolve(settings, found.environment).exact
            if chosen is None:
                continue
            job.progress(f"downloading {chosen.link.filename}")
            path = folder / chosen.link.filename
            path.write_bytes(settings.client.read(chosen.link.url))
        except IndexUnreadableError as error:
            if url:
                raise
            job.progress(f"warning: passed over an index. {error}")
        except PrebuiltOpsError as error:  # It has none of our wheels.
            job.log.write(f"{error}\n")
        else:
            wheel = OpenWheel.read(path)
            wheel.reject(contents.problems(wheel))
            yield wheel


def from_earlier_runs(job: Job, found: Existing) -> Iterator[OpenWheel]:
    """The newest first. A damaged one is passed over, and built again."""
    python = "cp" + found.python.replace(".", "")
    paths = job.cache.folder(WHEELS).glob(
        f"*/*.torch.{public(found.torch.version)}.*-{python}-*.whl"
    )
    for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
        try:
            wheel = OpenWheel.read(path) if path.with_name(MARKER).exists() else None
        except InputError:
            continue
        if wheel and not any(contents.problems(wheel)):
            yield wheel


def _places(found: Existing, url: str | None) -> list[Settings]:
    """One for each index and folder that the environment's installer would ask."""
    config = found.prefix / "pyvenv.cfg"
    by_uv = config.exists() and b"\nuv = " in config.read_bytes()
    settings = (Uv("uv") if by_uv else Pip(found.prefix, str(found.prefix))).settings()
    none = replace(settings, indexes=[], find_links=[])
    if url:
        return [replace(none, indexes=[url])]
    return [
        *(replace(none, indexes=[index]) for index in settings.indexes),
        *(replace(none, find_links=[place]) for place in settings.find_links),
    ]
