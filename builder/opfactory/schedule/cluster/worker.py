"""What runs on a worker. All that it needs comes in the order, and all that it makes goes back."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path

from ... import backends, identity, pipeline
from ...cache import Cache
from ...cache.lockfile import Lock, Pin
from ...cell import PlannedCell, host_arch
from ...ds_prebuilt_ops.spec.urls import redact
from ...errors import FactoryError
from ...index import StaticIndex
from ...index.pages import PACKAGES
from ...index.store import FolderStore
from ...job import Job
from ...recipes import Recipes
from ...system.process import Log


@dataclass(frozen=True)
class BuildOrder:
    version: str
    """The identity of the factory that sends it."""
    cell: PlannedCell
    recipes: Recipes
    native: dict[str, bytes]
    pins: dict[str, list[Pin]]
    backend: str
    offline: bool
    plain: bool = False


@dataclass(frozen=True)
class Delivery:
    log: str
    pins: dict[str, list[Pin]]
    wheel: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    """The wheel, its record and its companions, by name."""
    error: str = ""
    arch: str = field(default_factory=host_arch)


def fulfil(order: BuildOrder) -> Delivery:
    """Publishes nothing, so it does no harm to run twice or to die at any point."""
    if order.version != identity.of_factory():
        raise FactoryError(
            "a worker has other code of opfactory than this machine. Install the same on all."
        )
    cache = Cache.open()
    with cache.scratch() as scratch:
        for name, data in order.native.items():
            (scratch / "native" / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "native" / name).write_bytes(data)
        log, lock = Log(scratch / "log"), Lock(scratch / "matrix.lock", dict(order.pins))
        recipes = replace(order.recipes, native=scratch / "native")
        job = Job(recipes, cache, log, lambda text: log.write(f"# {text}\n"), lock, order.offline)
        job = replace(job, plain=order.plain)
        try:
            wheel, files = _build(job, order, scratch / "index")
        except Exception as error:
            log.write(redact(traceback.format_exc()))
            return Delivery(log.path.read_text("utf-8"), lock.groups, error=redact(str(error)))
        return Delivery(log.path.read_text("utf-8"), lock.groups, wheel, files)


def _build(job: Job, order: BuildOrder, folder: Path) -> tuple[str, dict[str, bytes]]:
    backend, why = backends.choose(job, order.backend)
    job.progress(f"backend: {why}")
    published = pipeline.build_cell(job, order.cell, StaticIndex(FolderStore.open(folder)), backend)
    paths = (folder / PACKAGES).glob("*.whl*")
    return published.filename, {path.name: path.read_bytes() for path in paths}
