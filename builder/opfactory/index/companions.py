"""What an index carries besides binaries, so that one ``--index-url`` is enough."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.spec import distribution
from ..ds_prebuilt_ops.spec.filenames import supplements_beside
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import LOADER, LOCKED
from ..job import Job
from .interface import ConflictError, Index


def add_loader(job: Job, index: Index, nearby: Path | None = None) -> None:
    """Add the loader, and its package for lock files."""
    writers = {LOADER: distribution.write_loader_wheel, LOCKED: distribution.write_locked_wheel}
    with job.cache.scratch() as scratch:
        for project, write in writers.items():
            add(index, project, loader_version, partial(write, scratch, loader_version), nearby)


def add_supplements(index: Index, wheel: Path, manifest: Manifest) -> None:
    """Call this before adding the wheel. A version stands for its contents, so any copy does."""
    for path in supplements_beside(wheel, manifest):
        with contextlib.suppress(ConflictError):
            index.add(path.name, path.read_bytes())


def add(
    index: Index, project: str, version: str, make: Callable[[], Path], nearby: Path | None
) -> None:
    """A copy already on the index wins. Next best is one in ``nearby``, which needs no network."""
    if not index.serves(project, version):
        pattern = f"{project.replace('-', '_')}-{version}-py3-none-any.whl"
        wheel = (next(nearby.glob(pattern), None) if nearby else None) or make()
        with contextlib.suppress(ConflictError):
            index.add(wheel.name, wheel.read_bytes())
