"""Takes one cell along the flow: resolve, provision, compile, verify and publish."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from . import published
from .backends import Backend, parts
from .blueprint import Blueprint, resolve, verification_of
from .cache import file_sha256, room
from .cell import PlannedCell, host_arch
from .errors import FactoryError
from .index import Index, StaticIndex, changes, companions
from .index.record import Record
from .job import Job
from .project import object_cache
from .provision import conda
from .provision.environments import PythonEnvironment
from .provision.materials import Materials
from .provision.stack import Stack
from .verified import Verified
from .verify import OpenWheel, VerificationError, check_imports, contents, verify

_INDEX = threading.Lock()
"""The cells of a run share one index object."""


@dataclass(frozen=True)
class Published:
    filename: str
    is_new: bool
    is_left_out: bool = False
    """Set for a yanked wheel, where the index could not say that it is."""


def build_cell(job: Job, cell: PlannedCell, index: StaticIndex, backend: Backend) -> Published:
    """Build and publish a cell, unless the index has it."""
    # Offline, what is dropped could not be fetched again.
    space = room.for_cell(job.cache, job.turns, job.progress, may_drop=not job.offline)
    with space as cache, cache.scratch():
        job = replace(job, cache=cache)
        blueprint = resolve(job, cell)
        with _INDEX:
            standing = published.standing(job, cell, blueprint, published.History(index))
        while not standing.is_done:
            standing = _build_revision(job, standing, index, backend)
        return offer(job, standing, index)


def _build_revision(
    job: Job, standing: published.Standing, index: StaticIndex, backend: Backend
) -> published.Standing:
    blueprint, found = standing.blueprint, None
    cell = blueprint.cell
    with job.cache.scratch() as folder:
        with _INDEX:
            if standing.record is None:
                changes.warn_of_dropped_ops(
                    job, index, blueprint.target, cell.revision, cell.ops, blueprint.inputs
                )
            else:
                found = folder / blueprint.filename
                more = standing.record.binary.supplement_files if standing.record.binary else []
                for name in filter(index.record, (found.name, *more)):
                    (folder / name).write_bytes(index.read(name))
        wheel, verified = produce(job, blueprint, backend, folder, found)
        job.progress("publishing")
        with _INDEX:
            return published.submit(job, index, standing, wheel, verified)


def offer(
    job: Job, standing: published.Standing, index: StaticIndex, nearby: Path | None = None
) -> Published:
    """Put a wheel that the index holds on its pages, with all that installing it needs."""
    blueprint = standing.blueprint
    with _INDEX:
        published.add_companions(job, index, blueprint.target, nearby)
        index.refresh([blueprint.filename])
    return Published(blueprint.filename, standing.is_new)


def produce(
    job: Job, blueprint: Blueprint, backend: Backend, folder: Path, wheel: Path | None = None
) -> tuple[Path, list[Verified]]:
    """Return a verified wheel in ``folder``, and its checks. A given ``wheel`` is only verified."""
    job = replace(job, recipes=blueprint.recipes)
    image = backend.verify_image if blueprint.target.arch == host_arch() else None
    materials, environments = provision(job, blueprint, backend)
    job.cache.make_room("a cell's project", 0)
    job.cache.end_downloads()
    may_link_torch = blueprint.verification.may_link_torch
    if wheel:
        return wheel, verify(job, OpenWheel.read(wheel), environments, may_link_torch, image)
    check_imports(job, environments[0], image)
    broken: dict[str, str] = {}
    while True:
        built = OpenWheel.read(
            parts.compile_all(job, blueprint, materials, backend, folder, broken)
        )
        try:
            return built.path, verify(job, built, environments, may_link_torch, image)
        except VerificationError as error:
            if not blueprint.may_do_without(built.manifest, error.broken):
                raise
            job.progress("an op fails its check; going on without it")
            broken |= error.broken


def provision(
    job: Job, blueprint: Blueprint, backend: Backend
) -> tuple[list[Materials], list[PythonEnvironment]]:
    """Download what each part is compiled with, and each environment to verify on."""
    conda.check_reachable(job)
    materials = [part.materials.install(job) for part in blueprint.parts]
    object_cache.install(job)
    for python in {part.cell.python for part in blueprint.parts}:
        backend.fetch(job, python)
    return materials, [spec.install(job) for spec in blueprint.verification.environments]


def fetch_cell(job: Job, cell: PlannedCell, backend: Backend) -> Stack:
    """Download all that ``build_cell`` would. Return the stack of its newest DeepSpeed."""
    with job.cache.scratch():
        blueprint = resolve(job, cell)
        return provision(replace(job, recipes=blueprint.recipes), blueprint, backend)[0][-1].stack


def verify_wheel(job: Job, wheel: OpenWheel) -> list[Verified]:
    """Verify a wheel on the stacks that its manifest names."""
    if not wheel.manifest.is_verifiable_by_name:
        raise FactoryError(
            f"{wheel.path.name} was built for a fork, a private torch or one environment, which "
            "cannot be fetched by name. Install it there, and run: ds-prebuilt-ops selftest"
        )
    verification = verification_of(job, wheel.manifest)
    environments = [spec.install(job) for spec in verification.environments]
    return verify(job, wheel, environments, verification.may_link_torch)


def publish_wheel(job: Job, wheel: OpenWheel, index: Index, refresh: bool = True) -> Published:
    """Publish a wheel. It is verified first, unless the record beside it says that it was.

    Each refresh makes a new selector, so a caller with many wheels does that once, afterwards.
    """
    manifest, path = wheel.manifest, wheel.path
    beside = path.with_name(f"{path.name}.json")
    record = Record.loads(beside.read_bytes()) if beside.exists() else None
    vouched = record and (record.filename, record.sha256) == (path.name, file_sha256(path))
    verified, yanked = (record.verified, record.yanked) if record and vouched else ([], None)
    if manifest.supplements:  # The record has no hash of theirs, but the manifest has.
        wheel.reject(contents.problems(wheel))
    if yanked is not None and not index.has_yanks:
        return Published(path.name, is_new=False, is_left_out=True)
    target, ops = manifest.target, [op.name for op in manifest.ops]
    changes.warn_of_dropped_ops(job, index, target, manifest.revision, ops, manifest.inputs)
    verified = verified or verify_wheel(job, wheel)
    companions.add_supplements(index, path, manifest)
    is_new = index.add(path.name, path.read_bytes(), verified, yanked)
    published.add_companions(job, index, target, path.parent)
    if refresh:
        index.refresh([path.name])
    return Published(path.name, is_new)
