"""Takes one cell along the flow: provision, compile, audit, verify, publish."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from . import companions, matrix, project
from .backends import Backend, audit
from .cache import file_sha256, room
from .cell import Cell, Installed, Release
from .ds_prebuilt_ops.spec.environment import read_torch
from .ds_prebuilt_ops.spec.filenames import wheel_name
from .ds_prebuilt_ops.spec.fit import Target, public
from .ds_prebuilt_ops.spec.manifest import version_of
from .errors import FactoryError
from .index import Index, StaticIndex, changes
from .index.record import Record
from .job import Job
from .project import earlier, object_cache
from .provision import deepspeed, existing, inputs, stack, toolchain, torch
from .provision.stack import Stack
from .provision.toolchain import Toolchain
from .scripts.compile_object import KILLED
from .system.process import CommandError
from .verified import Verified
from .verify import OpenWheel, check_imports, verify

_INDEX = threading.Lock()
"""The cells of a run share one index object."""


@dataclass(frozen=True)
class Published:
    filename: str
    is_new: bool


@dataclass(frozen=True)
class _Identity:
    target: Target
    filename: str
    inputs: dict[str, Any]
    fork: deepspeed.Source | None


def already_published(
    job: Job, cells: Sequence[Cell], index: StaticIndex, given: Stack | None = None
) -> dict[Cell, str]:
    """Return the wheels of the cells that need no work. It needs no network and no backend."""
    found, releases = {}, set()
    for cell in cells:
        if given is None and not isinstance(cell.deepspeed, Release):
            continue  # A fork has to be fetched first.
        with contextlib.suppress(
            FactoryError
        ):  # build_cell will report it, as that cell's failure.
            own, settled = _settle(replace(job, offline=True), cell)
            wanted = _identify(own, settled, given)
            record = _record(index, settled, wanted)
            if record and record.verified:
                if cell.deepspeed not in releases:
                    _add_companions(job, index, wanted.target)
                    releases.add(cell.deepspeed)
                found[cell] = wanted.filename
    if found:
        index.refresh(found.values())  # Their publisher may have died before the pages.
    return found


def refuse_changes(job: Job, cell: Cell, index: StaticIndex) -> None:
    """Raise if the index has the cell's revision, from other inputs."""
    if not cell.pending:
        _record(index, cell, _identify(job, cell, None))


def build_cell(
    job: Job, cell: Cell, index: StaticIndex, backend: Backend, given: Stack | None = None
) -> Published:
    """Build and publish a cell, unless the index has it. ``given`` is an installed stack."""
    # Offline, what is dropped could not be fetched again.
    space = room.for_cell(job.cache, job.turns, job.progress, may_drop=not job.offline)
    with space as (cache, has_downloaded), cache.scratch() as scratch:
        job, cell = _settle(replace(job, cache=cache), cell)
        wanted = _identify(job, cell, given)
        target, filename = wanted.target, wanted.filename
        with _INDEX:
            record = _record(index, cell, wanted)
            is_due = record is None or not record.verified
            if is_due:
                changes.warn_of_dropped_ops(job, index, target, cell.revision, cell.ops)
        if is_due:
            installed = _fetch(job, cell, wanted, backend, given)
            cache.make_room("a cell's project", 0)
            has_downloaded()
            if record is None:
                check = partial(check_imports, job, cell, installed, backend.verify_image)
                wheel = make_wheel(
                    job, cell, installed, backend, scratch, wanted, check, index.read
                )
            else:  # It was copied in by hand, or its publisher died before writing the record.
                wheel = scratch / filename
                wheel.write_bytes(index.read(filename))
            verified = verify(job, OpenWheel.read(wheel), installed, backend.verify_image)
            job.progress("publishing")
        with _INDEX:
            if is_due:
                index.add(filename, wheel.read_bytes(), verified)
            _add_companions(job, index, target)
            index.refresh([filename])
    return Published(filename, is_new=record is None)


def make_wheel(
    job: Job,
    cell: Cell,
    installed: Stack,
    backend: Backend,
    folder: Path,
    identity: _Identity | None = None,
    before_compiling: Callable[[], object] = object,
    published: Callable[[str], bytes] = lambda filename: b"",
) -> Path:
    """Compile and audit a cell. The wheel is not verified yet."""
    with open_project(job, cell, installed, identity) as written:
        # A release whose ops are all cached is verified so soon that it needs no earlier check.
        if written.news or not installed.source.is_release:
            before_compiling()
        key = earlier.key(written)
        if key and (libraries := earlier.libraries(job.cache, key, written, published)):
            job.progress("no op has changed, so their libraries are those of an earlier wheel")
            return audit.repack(written, libraries, folder)
        try:
            built = backend.build_wheel(job, written, folder / "built")
        except CommandError as error:
            killed = written.layout.root / KILLED
            if killed.exists():
                raise FactoryError(
                    f"the compiler was killed on {killed.read_text()}, even when run alone: most "
                    "likely for memory. Give this build more; what was compiled is kept."
                ) from error
            raise
        object_cache.warn_of_remote_failures(job, written.layout)
        wheel = audit.finish(job, written, built, folder)
        if key:
            earlier.remember(job.cache, key, written, wheel)
            for op in written.news:
                job.cache.remember(op)
        return wheel


def fetch_cell(job: Job, cell: Cell, backend: Backend) -> Stack:
    """Download all that ``build_cell`` would."""
    with job.cache.scratch():
        job, cell = _settle(job, cell)
        return _fetch(job, cell, _identify(job, cell, None), backend)


def _fetch(
    job: Job, cell: Cell, wanted: _Identity, backend: Backend, given: Stack | None = None
) -> Stack:
    source = wanted.fork or deepspeed.fetch(job, cell.deepspeed)
    installed = given or stack.install(job, source, wanted.target)
    _toolchain(job, cell, installed)
    object_cache.install(job)
    # The verify stage takes cuobjdump from a toolkit without a cell's extra headers.
    toolchain.install(job, toolchain.specs(job.recipes, cell.cuda, cell.arch), cell.arch)
    backend.fetch(job, cell.python)
    return installed


def cell_for_environment(
    job: Job, python: str, ops: Sequence[str], revision: int
) -> tuple[Cell, Stack]:
    """Return a cell whose wheel fits only the torch and DeepSpeed that this Python has."""
    found = existing.inspect(job, python, f"--for-env {python}")
    axes = found.axes | {"deepspeed": Installed(public(found.deepspeed.version))}
    cell = matrix.lone_cell(axes, found.gpu_arch, ops, revision, job.recipes)
    return cell, existing.stack(job, found, existing.own_source(job, found), is_private=True)


def verify_wheel(job: Job, wheel: OpenWheel) -> list[Verified]:
    """Verify a wheel against the stack that its manifest names."""
    target = wheel.manifest.target
    if not target.deepspeed_is_release or target.torch_fingerprint:
        raise FactoryError(
            f"{wheel.path.name} was built for a fork or a private torch, which cannot be "
            "fetched by name. Install it where those are, and run: ds-prebuilt-ops selftest"
        )
    return verify(
        job, wheel, stack.install(job, deepspeed.fetch(job, Release(target.deepspeed)), target)
    )


def publish_wheel(job: Job, wheel: OpenWheel, index: Index, refresh: bool = True) -> Published:
    """Publish a wheel. It is verified first, unless the record beside it says that it was.

    Each refresh makes a new selector, so a caller with many wheels does that once, afterwards.
    """
    manifest = wheel.manifest
    names = [op.name for op in manifest.ops]
    changes.warn_of_dropped_ops(job, index, manifest.target, manifest.revision, names)
    beside = wheel.path.with_name(f"{wheel.path.name}.json")
    record = Record.loads(beside.read_bytes()) if beside.exists() else None
    vouched = record and (record.filename, record.sha256) == (
        wheel.path.name,
        file_sha256(wheel.path),
    )
    verified = (record.verified if record and vouched else None) or verify_wheel(job, wheel)
    is_new = index.add(wheel.path.name, wheel.path.read_bytes(), verified)
    _add_companions(job, index, wheel.manifest.target, wheel.path.parent)
    if refresh:
        index.refresh([wheel.path.name])
    return Published(wheel.path.name, is_new)


def _settle(job: Job, cell: Cell) -> tuple[Job, Cell]:
    """Complete a cell whose torch the recipes lack, and give its job the recipes that have it."""
    if not cell.pending:
        return job, cell
    recipes = torch.learn(job, cell)
    return replace(job, recipes=recipes), matrix.settle(cell, recipes)


def _record(index: StaticIndex, cell: Cell, wanted: _Identity) -> Record | None:
    record = index.record(wanted.filename)
    if record is not None:
        changes.refuse_changes(record, wanted.inputs, cell)
    return record


def _add_companions(job: Job, index: Index, target: Target, nearby: Path | None = None) -> None:
    companions.publish(
        job, index, target.deepspeed if target.deepspeed_is_release else None, nearby
    )


@contextlib.contextmanager
def open_project(
    job: Job, cell: Cell, installed: Stack, identity: _Identity | None = None
) -> Iterator[project.Project]:
    """Write a cell's project in a folder of its own, and remove that afterwards."""
    identity = identity or _identify(job, cell, installed if installed.is_given else None)
    build = read_torch(installed.torch)
    target = replace(
        identity.target,
        torch_git_version=build.git_version,
        cxx11_abi=build.cxx11_abi,
        deepspeed_fingerprint=installed.source.fingerprint,
    )
    tools = _toolchain(job, cell, installed)
    with job.cache.scratch() as root:
        yield project.write(job, root, cell, target, identity.inputs, installed, tools)


def _identify(job: Job, cell: Cell, given: Stack | None) -> _Identity:
    """A release is known by its number. A fork has to be read first."""
    fork = None
    if not isinstance(cell.deepspeed, Release):
        fork = given.source if given else deepspeed.fetch(job, cell.deepspeed)
    target = replace(
        cell.target(job.recipes.toolchain.glibc, fork.version if fork else str(cell.deepspeed)),
        torch_fingerprint=read_torch(given.torch).fingerprint
        if given and given.is_private
        else None,
        deepspeed_fingerprint=fork.fingerprint if fork else None,
        deepspeed_is_release=fork is None,
    )
    filename = wheel_name(version_of(target, cell.revision), target)
    described = inputs.describe(job.recipes, cell, target.deepspeed, fork)
    return _Identity(target, filename, described, fork)


def _toolchain(job: Job, cell: Cell, installed: Stack) -> Toolchain:
    specs = inputs.toolchain_specs(job.recipes, cell, installed.source.version)
    if "cuda" in specs:
        packages = job.recipes.toolchain.cuda_headers
        specs["cuda"] += [package for package in packages if not installed.has_headers_of(package)]
    return toolchain.install(job, specs, cell.arch)
