"""What an index carries besides binaries, so that one ``--index-url`` is enough."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .cell import Release
from .ds_prebuilt_ops import __version__ as loader_version
from .ds_prebuilt_ops.spec.distribution import (
    write_front_wheel,
    write_loader_wheel,
    write_locked_wheel,
)
from .ds_prebuilt_ops.spec.names import LOADER, LOCKED, PORTABLE
from .index.interface import ConflictError, Index
from .index.selector import FRONT_SERIAL
from .job import Job
from .provision import deepspeed, stock


def publish(job: Job, index: Index, release: str | None, nearby: Path | None = None) -> None:
    """Add the loader, its package for lock files, and a release of stock DeepSpeed.

    A copy already on the index wins. Next best is one in ``nearby``, which needs no network.
    """
    with job.cache.scratch() as scratch:
        loader = partial(write_loader_wheel, scratch, loader_version)
        # Without a front wheel of its own, a new loader would hide the portable wheel.
        if _provide(index, LOADER, loader_version, loader, nearby) and index.serves(PORTABLE):
            publish_front(job, index, nearby)
        locked = partial(write_locked_wheel, scratch, loader_version)
        _provide(index, LOCKED, loader_version, locked, nearby)
    if release:
        _provide(
            index,
            "deepspeed",
            release,
            lambda: stock.wheel(job, deepspeed.fetch(job, Release(release))),
            nearby,
        )


def publish_front(job: Job, index: Index, nearby: Path | None = None) -> None:
    """Add the wheel through which the loader's bare name brings the portable wheel."""
    version = f"{loader_version}.post{FRONT_SERIAL}"
    with job.cache.scratch() as scratch:
        _provide(index, LOADER, version, partial(write_front_wheel, scratch, version), nearby)


def _provide(
    index: Index, project: str, version: str, make: Callable[[], Path], nearby: Path | None
) -> bool:
    """Return whether the index lacked it."""
    if index.serves(project, version):
        return False
    pattern = f"{project.replace('-', '_')}-{version}-py3-none-any.whl"
    wheel = (next(nearby.glob(pattern), None) if nearby else None) or make()
    with contextlib.suppress(ConflictError):
        index.add(wheel.name, wheel.read_bytes())
    return True
