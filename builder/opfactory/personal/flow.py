"""Finds or builds the wheel that an environment needs, and installs it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import matrix, pipeline
from ..backends import HostBackend
from ..blueprint import resolve
from ..cache import file_sha256
from ..cell import Installed
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import BUILD_COMMAND, PERSONAL
from ..index.record import describe
from ..job import Job
from ..provision import existing
from ..verify import OpenWheel
from . import reuse, target
from .order import Order, order_for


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
    job: Job,
    python: str,
    ops: Sequence[str],
    gpu_arch: Sequence[str],
    index_url: str | None,
    rebuild: bool = False,
) -> Outcome:
    with job.cache.scratch() as scratch:
        found = existing.inspect(job, python, python)
        job = replace(job, recipes=existing.recipes_for(job.recipes, found))
        present = target.installed_wheel(found)
        order = order_for(job, found, present.manifest if present else None, ops, gpu_arch)
        intact = present.manifest if present and not present.damaged_files() else None
        target.check_installable(job, found)

        reused = None if rebuild else _reuse(job, order, intact, index_url, scratch)
        origin, wheel = reused or ("built and installed", _build(job, order, scratch))
        manifest = wheel.manifest if wheel else intact
        assert manifest
        target.install(job, found, wheel.path if wheel else None)
        kept = wheel.path if wheel and wheel.path.parent != scratch else None
        notes = list(_notes(order, manifest, kept))
        return Outcome(origin, manifest, notes, *target.doctor(job, found))


def _reuse(
    job: Job, order: Order, intact: Manifest | None, url: str | None, folder: Path
) -> tuple[str, OpenWheel | None] | None:
    """Return where a wheel that will do is, and the wheel, unless it is the ``intact`` one."""
    faulty = None
    for wheel in reuse.from_indexes(job, order.found, url, folder):
        if not order.suits(wheel.manifest, order.ops):
            continue
        if wheel.manifest == intact:
            return "already installed", None
        if not order.faults(wheel.manifest):
            return "installed from the index", wheel
        faulty = faulty or wheel

    if intact and order.suits(intact, order.cell.ops):
        changes = order.changes_since(intact)
        # A team's wheel may come from the team's own recipes, so only one built here is replaced.
        earlier = (wheel.manifest for wheel in reuse.from_earlier_runs(job, order.found))
        if not (changes and intact in earlier):
            return "already installed", None
        job.progress(f"the installed wheel is out of date. {'; '.join(changes)}")

    for wheel in reuse.from_earlier_runs(job, order.found):
        is_current = not (order.faults(wheel.manifest) or order.changes_since(wheel.manifest))
        if is_current and order.suits(wheel.manifest, order.cell.ops):
            return "installed from an earlier run", wheel
    # Its faults are named with the result. Whether they are worth a build is for the user to say.
    return ("installed from the index", faulty) if faulty else None


def _build(job: Job, order: Order, folder: Path) -> OpenWheel:
    cell = existing.with_origins(job, order.cell, order.found, only_there=False)
    if isinstance(cell.deepspeed, Installed):
        job.progress("this DeepSpeed's op sources are no release's, so the wheel fits only it")
    matrix.check_named_ops(cell, job.recipes)
    gpus = f", for the GPU architectures {' '.join(cell.gpu_arch)}" if cell.gpu_arch else ""
    job.progress(f"building {', '.join(cell.ops)}{gpus}")
    built, verified = pipeline.produce(job, resolve(job, cell), HostBackend(), folder)
    record = replace(describe(built.name, built.read_bytes())[0], verified=verified)

    def keep(entry: Path) -> None:
        shutil.copy(built, entry)
        (entry / f"{built.name}.json").write_bytes(record.dumps())  # `publish` reads it.

    name = record.sha256[:16]
    kept = job.cache.root / reuse.WHEELS / name / built.name
    if kept.exists() and file_sha256(kept) != record.sha256:
        shutil.rmtree(kept.parent)
    return OpenWheel.read(job.cache.entry(reuse.WHEELS, name, keep) / built.name)


def _notes(order: Order, manifest: Manifest, kept: Path | None) -> Iterator[str]:
    replace_it = f"To replace it, run: {BUILD_COMMAND} --rebuild"
    if faults := order.faults(manifest):
        yield f"This wheel is known to be faulty. {'; '.join(faults)}.\n{replace_it}"
    elif changes := order.changes_since(manifest):
        yield f"It was built from other inputs. {'; '.join(changes)}.\n{replace_it}"
    if lacking := order.lacking(manifest, order.cell.ops):
        yield f"The index's wheel lacks {', '.join(lacking)}. Name what you need with --ops."
    if manifest.revision == PERSONAL:
        yield (
            f"It has code only for the GPU architectures {' '.join(manifest.gpu_arch)}, so no "
            f"index takes it. For all of torch's, run: {BUILD_COMMAND} --gpu-arch auto"
        )
    elif kept:
        yield f"To share it with an index that lacks this cell: opfactory publish {kept} --to INDEX"
    if order.found.prefix.with_name("uv.lock").exists():
        yield "`uv sync` removes what uv.lock lacks. Use `uv sync --inexact`, or `uv run`."
