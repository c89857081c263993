"""Finds or builds the wheel that an environment needs, and installs it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import matrix, pipeline
from ..backends import HostBackend
from ..cache import file_sha256
from ..cell import Cell, Installed
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import BUILD_COMMAND, PERSONAL
from ..index.record import describe
from ..job import Job
from ..provision import existing
from ..provision.existing import Existing
from ..verify import OpenWheel, check_imports, verify
from . import reuse, target
from .order import Order, order_for, recipes_for


@dataclass(frozen=True)
class Outcome:
    origin: str
    """How the wheel was come by, in a few words."""
    manifest: Manifest
    notes: list[str]
    is_healthy: bool
    report: str
    """What ``doctor`` printed."""


def install(
    job: Job, python: str, ops: Sequence[str], gpu_arch: Sequence[str], index_url: str | None
) -> Outcome:
    with job.cache.scratch() as scratch:
        found = existing.inspect(job, python, python)
        job = replace(job, recipes=recipes_for(job, found))
        present = target.installed_wheel(found)
        order = order_for(job, found, present.manifest if present else None, ops, gpu_arch)
        intact = present.manifest if present and not present.damaged_files() else None
        target.check_installable(job, found)

        origin, wheel = _obtain(job, found, order, intact, index_url, scratch)
        manifest = wheel.manifest if wheel else intact
        assert manifest
        target.install(job, found, wheel.path if wheel else None)
        kept = wheel.path if wheel and wheel.path.parent != scratch else None
        notes = list(_notes(found, order, manifest, kept))
        return Outcome(origin, manifest, notes, *target.doctor(job, found))


def _obtain(
    job: Job, found: Existing, order: Order, intact: Manifest | None, url: str | None, folder: Path
) -> tuple[str, OpenWheel | None]:
    """Return no wheel if the ``intact`` one that is installed will do."""
    for wheel in reuse.from_indexes(job, found, url, folder):
        if wheel.manifest != intact and order.suits(wheel.manifest, order.ops):
            return "installed from the index", wheel
        if order.suits(wheel.manifest, order.ops):
            return "already installed", None
    if intact and order.suits(intact, order.cell.ops):
        return "already installed", None
    for wheel in reuse.from_earlier_runs(job, found):
        if order.suits(wheel.manifest, order.cell.ops):
            return "installed from an earlier run", wheel
    return "built and installed", _build(job, found, order.cell, folder)


def _build(job: Job, found: Existing, cell: Cell, folder: Path) -> OpenWheel:
    source = existing.released_source(job, found)
    if source is None:
        job.progress("this DeepSpeed's op sources are no release's, so the wheel fits only it")
        source = existing.own_source(job, found)
        cell = replace(cell, deepspeed=Installed(source.version))
    matrix.check_named_ops(cell, job.recipes)
    gpus = f", for the GPU architectures {' '.join(cell.gpu_arch)}" * bool(cell.gpu_arch)
    job.progress(f"building {', '.join(cell.ops)}{gpus}")
    stack = existing.stack(job, found, source, is_private=not found.torch.is_release)
    check_imports(job, cell, stack, None)
    built = pipeline.make_wheel(job, cell, stack, HostBackend(), folder)
    verified = verify(job, OpenWheel.read(built), stack)
    record = replace(describe(built.name, built.read_bytes())[0], verified=verified)

    def keep(entry: Path) -> None:
        shutil.copy(built, entry)
        (entry / f"{built.name}.json").write_bytes(record.dumps())  # `publish` reads it.

    name = record.sha256[:16]
    kept = job.cache.root / reuse.WHEELS / name / built.name
    if kept.exists() and file_sha256(kept) != record.sha256:
        shutil.rmtree(kept.parent)
    return OpenWheel.read(job.cache.entry(reuse.WHEELS, name, keep) / built.name)


def _notes(found: Existing, order: Order, manifest: Manifest, kept: Path | None) -> Iterator[str]:
    if lacking := order.lacking(manifest, order.cell.ops):
        yield f"The index's wheel lacks {', '.join(lacking)}. Name what you need with --ops."
    if manifest.revision == PERSONAL:
        yield (
            f"It has code only for the GPU architectures {' '.join(manifest.gpu_arch)}, so no "
            f"index takes it. For all of torch's, run: {BUILD_COMMAND} --gpu-arch auto"
        )
    elif kept:
        yield f"To share it: opfactory publish {kept} --to INDEX"
    if found.prefix.with_name("uv.lock").exists():
        yield "`uv sync` removes what uv.lock lacks. Use `uv sync --inexact`, or `uv run`."
