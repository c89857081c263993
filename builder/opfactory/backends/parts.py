"""Compiles and audits the parts of a cell side by side, and joins them."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .. import identity, project
from ..blueprint import Blueprint, Part
from ..cache import digest
from ..errors import FactoryError
from ..job import Job
from ..project import Project, object_cache
from ..provision.materials import Materials
from ..scripts.compile_object import KILLED
from ..system.process import CommandError, first_error
from ..system.resources import is_disk_full, parallel_compiles
from ..system.threads import map_in_parallel
from . import audit
from .interface import Backend
from .merge import Merger

_FAILED_STEP = re.compile(r"(?m)^\s*FAILED: (?:\[code=\d+\] )?(\S+)")


@dataclass(frozen=True)
class _Work:
    job: Job
    part: Part
    materials: Materials
    is_first: bool
    known: Collection[str] = ()
    """The keys of those of its ops that an earlier part has."""


def compile_all(
    job: Job,
    blueprint: Blueprint,
    materials: Sequence[Materials],
    backend: Backend,
    folder: Path,
    broken: Mapping[str, str] | None = None,
) -> Path:
    """Return the cell's wheel in ``folder``. No part compiles an op that an earlier one has.

    ``broken`` has the files that failed their checks, with the cause. Their ops are left out.
    """
    works = [
        _Work(job, part, own, is_first=number == 0)
        for number, (part, own) in enumerate(zip(blueprint.parts, materials, strict=True))
    ]
    # The run's turns bound the compiles of all parts together.
    at_once = parallel_compiles() if job.turns else 1
    if len(works) > 1:
        works = _divided([replace(one, job=_naming(job, one.part)) for one in works], at_once)
    merger = Merger(blueprint)
    with job.cache.scratch() as scratch:
        for wheel in map_in_parallel(partial(_wheel, backend, scratch), works, at_once):
            merger.add(wheel)
    merger.leave_out(broken or {})
    return merger.write(folder)


def _naming(job: Job, part: Part) -> Job:
    def progress(text: str) -> None:
        job.progress(f"{text} (DeepSpeed {part.name})")

    return replace(job, progress=progress)


def _divided(works: list[_Work], at_once: int) -> list[_Work]:
    taken: set[str] = set()
    divided = []
    for work, keys in zip(works, map_in_parallel(_op_keys, works, at_once), strict=True):
        divided.append(replace(work, known=sorted(taken.intersection(keys))))
        taken.update(keys)
    return divided


def _op_keys(work: _Work) -> list[str]:
    key = _cache_key(work, "the keys of its ops")
    if key and (kept := work.job.cache.recall(key)):
        return list(json.loads(kept))
    keys = project.op_keys(work.job, work.part, work.materials)
    if key:
        work.job.cache.remember(key, json.dumps(keys).encode())
    return keys


def _wheel(backend: Backend, folder: Path, work: _Work) -> Path:
    key, cache = _cache_key(work, [work.is_first, work.known]), work.job.cache
    wheel = folder / f"{digest(work.part.name)}.whl"
    wheel.write_bytes((key and cache.recall(key)) or b"")
    if not zipfile.is_zipfile(wheel):
        wheel.write_bytes(_compile(work, backend, {}))
        if key:
            cache.remember(key, wheel.read_bytes())
    return wheel


def _cache_key(work: _Work, what: object) -> str | None:
    if work.job.plain or not work.part.is_kept:
        return None
    return digest([identity.of_factory(), work.part.inputs, work.materials.identity, what])


def _compile(work: _Work, backend: Backend, failed: dict[str, str]) -> bytes:
    """``failed`` has the keys of the ops that did not compile, with the cause."""
    job, part = work.job, work.part
    writing = project.write(job, part, work.materials, work.known, failed, work.is_first)
    with job.cache.scratch() as folder, writing as written:
        try:
            built = backend.build_wheel(job, written, folder / "built")
        except CommandError as error:
            killed = written.layout.root / KILLED
            if killed.exists():
                raise FactoryError(
                    f"the compiler was killed on {killed.read_text()}, even when run alone: most "
                    "likely for memory. Give this build more; what was compiled is kept."
                ) from error
            culprits = _failed_ops(written, error) if part.may_lack_ops else {}
            if not culprits or is_disk_full(error):
                raise
        else:
            object_cache.warn_of_remote_failures(job, written.layout)
            return audit.finish(job, written, built, folder).read_bytes()
    job.progress("an op does not compile; going on without it")
    return _compile(work, backend, failed | culprits)


def _failed_ops(written: Project, error: CommandError) -> dict[str, str]:
    step = _FAILED_STEP.search(error.output)
    if step is None:
        return {}
    cause = first_error(error.output[step.end() :]).strip().splitlines()[0]
    if not re.search(r"(?i)\berror\b", cause):  # The compiler did not get as far as the code.
        return {}
    return dict.fromkeys(written.ops_of_steps.get(step[1], ()), f"it does not compile: {cause}")
