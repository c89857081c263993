"""Compiles and audits each part of a cell, and joins them."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

from .. import identity, project
from ..blueprint import Blueprint, Part
from ..cache import digest
from ..errors import FactoryError
from ..job import Job
from ..project import object_cache
from ..provision.materials import Materials
from ..scripts.compile_object import KILLED
from ..system.process import CommandError
from ..system.resources import is_disk_full
from . import audit
from .interface import Backend
from .merge import Merger


def compile_all(
    job: Job, blueprint: Blueprint, materials: Sequence[Materials], backend: Backend, folder: Path
) -> Path:
    """Return the cell's wheel in ``folder``. No part compiles an op that an earlier one has."""
    merger, count = Merger(blueprint), len(blueprint.parts)
    for number, (part, own) in enumerate(zip(blueprint.parts, materials, strict=True), 1):
        key = digest([identity.of_factory(), part.inputs, own.identity, sorted(merger.ops)])
        with job.cache.scratch() as scratch:
            wheel = scratch / "kept.whl"
            kept = job.cache.recall(key) if part.is_kept and not job.plain else None
            wheel.write_bytes(kept or b"")
            if not zipfile.is_zipfile(wheel):
                if count > 1:
                    job.progress(f"DeepSpeed {part.cell.deepspeed} ({number} of {count}):")
                wheel = _compile(job, part, own, merger.ops, backend, scratch)
                if part.is_kept:
                    job.cache.remember(key, wheel.read_bytes())
            merger.add(wheel)
    return merger.write(folder)


def _compile(
    job: Job,
    part: Part,
    materials: Materials,
    known: Collection[str],
    backend: Backend,
    folder: Path,
) -> Path:
    with project.write(job, part, materials, known) as written:
        try:
            built = backend.build_wheel(job, written, folder / "built")
        except CommandError as error:
            killed = written.layout.root / KILLED
            if killed.exists():
                raise FactoryError(
                    f"the compiler was killed on {killed.read_text()}, even when run alone: most "
                    "likely for memory. Give this build more; what was compiled is kept."
                ) from error
            if part.advice and not is_disk_full(error):
                raise FactoryError(f"{error}\n{part.advice}") from error
            raise
        object_cache.warn_of_remote_failures(job, written.layout)
        return audit.finish(job, written, built, folder)
