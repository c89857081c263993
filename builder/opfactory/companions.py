"""What an index carries besides binaries, so that one ``--index-url`` is enough."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from .cell import Release
from .ds_prebuilt_ops import __version__ as loader_version
from .ds_prebuilt_ops.spec.distribution import write_loader_wheel, write_locked_wheel
from .ds_prebuilt_ops.spec.names import LOADER, LOCKED
from .index.interface import ConflictError, Index
from .job import Job
from .provision import deepspeed, stock


def publish(job: Job, index: Index, release: str | None, nearby: Path | None = None) -> None:
    """Add the loader, its package for lock files, and a release of stock DeepSpeed.

    A copy already on the index wins. Next best is one in ``nearby``, which needs no network.
    """

    def provide(project: str, version: str, make: Callable[[], Path]) -> None:
        if index.serves(project, version):
            return
        pattern = f"{project.replace('-', '_')}-{version}-py3-none-any.whl"
        wheel = (next(nearby.glob(pattern), None) if nearby else None) or make()
        with contextlib.suppress(ConflictError):
            index.add(wheel.name, wheel.read_bytes())

    with job.cache.scratch() as scratch:
        provide(LOADER, loader_version, lambda: write_loader_wheel(scratch, loader_version))
        provide(LOCKED, loader_version, lambda: write_locked_wheel(scratch, loader_version))
    if release:
        provide(
            "deepspeed", release, lambda: stock.wheel(job, deepspeed.fetch(job, Release(release)))
        )
