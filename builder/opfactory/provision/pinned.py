"""Every download goes through here: into the cache, and held to the lock file."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..cache import digest
from ..cache.lockfile import Pin
from ..errors import FactoryError
from ..job import Job

_PINS = "opfactory-packages.json"

Fill = Callable[[Path, list[Pin] | None], list[Pin]]
"""Downloads these packages into a folder, or with None the newest, and returns what it got."""


class MismatchError(Exception):
    """Raised by a ``Fill``, with the name of the package whose hash is not the pinned one."""


class TamperedError(FactoryError):
    """A download is not what the lock file says. Nothing may work around that."""


@dataclass(frozen=True)
class Download:
    path: Path
    pins: list[Pin]


def download(job: Job, kind: str, name: str, what: str, fill: Fill) -> Download:
    group = f"{kind}/{name}"
    wanted = job.lock.groups.get(group)

    def fill_and_note(path: Path) -> None:
        if job.offline:
            raise not_cached(what)
        job.progress(f"downloading {what}")
        try:
            pins = fill(path, wanted)
        except MismatchError as error:
            raise TamperedError(job.lock.mismatch(group, str(error))) from error
        (path / _PINS).write_text(json.dumps(pins))

    def entry(name: str) -> Download:
        path = job.cache.entry(kind, name, fill_and_note)
        return Download(path, pins_in(path))

    # Matrices that share a cache may have pinned other packages under one name.
    own = f"{name}-{digest(wanted)[:12]}"
    found = entry(own if wanted and job.cache.holds(kind, own) else name)
    if wanted and _hashes(found.pins) != _hashes(wanted):
        found = entry(own)
    record(job, group, found.pins)
    if wanted is None and _hashes(job.lock.groups.get(group, found.pins)) != _hashes(found.pins):
        return download(job, kind, name, what, fill)  # Another build has pinned others meanwhile.
    return found


def pins_in(download: Path) -> list[Pin]:
    return list(json.loads((download / _PINS).read_text()))


def record(job: Job, group: str, pins: list[Pin]) -> None:
    try:
        job.lock.record(group, pins)
    except OSError as error:
        job.progress(f"warning: {group} is not pinned in {job.lock.path}: {error.strerror}")


def not_cached(what: str) -> FactoryError:
    return FactoryError(
        f"{what} is not in the cache, and this build is offline. Run `opfactory fetch` "
        "with the same matrix and cache on a machine with a network."
    )


def _hashes(pins: list[Pin]) -> set[str]:
    return {pin.get("sha256", "") for pin in pins}
