"""Takes one cell along the flow: resolve, provision, compile, audit, verify, and hand on.

``build``, ``build --for-env`` and ``install`` all go through ``produce``.
"""

from __future__ import annotations

import contextlib
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import companions, identity, project
from .backends import Backend, audit
from .backends.merge import Merger
from .blueprint import Blueprint, inputs_given, resolve
from .cache import digest, file_sha256, room
from .cell import Cell, Checkout, GitRevision, InstalledTorch, Release, Releases
from .ds_prebuilt_ops.spec.fit import Target
from .ds_prebuilt_ops.spec.names import numbers
from .errors import FactoryError
from .index import Index, StaticIndex, changes
from .index.record import Record
from .job import Job
from .project import object_cache
from .provision import deepspeed, existing, inputs, pinned, portable, stack, toolchain
from .provision.stack import Stack
from .provision.toolchain import Toolchain
from .scripts.compile_object import KILLED
from .system.process import CommandError
from .system.resources import is_disk_full
from .verified import Verified
from .verify import OpenWheel, check_imports, verify
from .verify.portable import verify as verify_portable

_INDEX = threading.Lock()
"""The cells of a run share one index object."""


@dataclass(frozen=True)
class Published:
    filename: str
    is_new: bool


@dataclass(frozen=True)
class _Provided:
    releases: list[tuple[Stack, Toolchain]]
    """Only a portable cell has more than one."""
    stacks: list[Stack]
    """Those to verify on."""
    pythons: list[Path]
    """Further environments for that, with only a torch."""


def build_cell(
    job: Job, cell: Cell, index: StaticIndex, backend: Backend, given: Stack | None = None
) -> Published:
    """Build and publish a cell, unless the index has it. ``given`` is an installed stack."""
    # Offline, what is dropped could not be fetched again.
    space = room.for_cell(job.cache, job.turns, job.progress, may_drop=not job.offline)
    with space as cache, cache.scratch() as folder:
        job = replace(job, cache=cache)
        blueprint = resolve(job, _on(cell, given))
        filename, target = blueprint.filename, blueprint.target
        with _INDEX:
            record = _record(job, index, blueprint)
            if record and record.verified:
                _offer(job, index, blueprint)
                return Published(filename, is_new=False)
            ops = blueprint.cell.ops
            changes.warn_of_dropped_ops(job, index, target, cell.revision, ops, blueprint.inputs)
        found = None
        if record:  # It was copied in by hand, or its publisher died before writing the record.
            found = folder / filename
            found.write_bytes(index.read(filename))
        wheel, verified = produce(job, blueprint, backend, folder, found)
        job.progress("publishing")
        with _INDEX:
            index.add(filename, wheel.read_bytes(), verified)
            _offer(job, index, blueprint)
    return Published(filename, is_new=record is None)


def produce(
    job: Job, blueprint: Blueprint, backend: Backend, folder: Path, wheel: Path | None = None
) -> tuple[Path, list[Verified]]:
    """Return a verified wheel in ``folder``, and its checks. A given ``wheel`` is only verified."""
    job = replace(job, recipes=blueprint.recipes)
    provided = _provision_all(job, blueprint, backend)
    job.cache.make_room("a cell's project", 0)
    job.cache.end_downloads()
    if wheel is None and blueprint.parts:
        wheel = _compile_parts(job, blueprint, provided, backend, folder)
    elif wheel is None:
        installed, tools = provided.releases[0]
        check_imports(job, blueprint.cell, installed, backend.verify_image)
        with project.write(job, blueprint, installed, tools) as written:
            wheel = _compile_and_audit(job, written, backend, folder)
    opened, stacks = OpenWheel.read(wheel), provided.stacks
    if blueprint.parts:
        return wheel, verify_portable(job, opened, stacks, provided.pythons, backend.verify_image)
    return wheel, verify(job, opened, stacks[0], backend.verify_image)


def _compile_parts(
    job: Job, blueprint: Blueprint, provided: _Provided, backend: Backend, folder: Path
) -> Path:
    """Each release takes the same stages, for those of its ops that no earlier one has."""
    merger = Merger(blueprint)
    headers = portable.backend_headers(job, blueprint.cell.arch).values()
    factory = [identity.of_factory(), [pinned.pins_in(folder.parents[1]) for folder in headers]]
    for number, part in enumerate(blueprint.parts, 1):
        installed, tools = provided.releases[number - 1]
        stack_of = [installed.identity, installed.source.sha256, tools.packages]
        key = digest([factory, part.inputs, stack_of, sorted(merger.ops)])
        with job.cache.scratch() as scratch:
            wheel = scratch / "kept.whl"
            wheel.write_bytes(b"" if job.plain else job.cache.recall(key) or b"")
            if not zipfile.is_zipfile(wheel):
                job.progress(
                    f"DeepSpeed {part.cell.deepspeed} ({number} of {len(blueprint.parts)}):"
                )
                with project.write(job, part, installed, tools, merger.ops) as written:
                    wheel = _compile_and_audit(job, written, backend, scratch)
                job.cache.remember(key, wheel.read_bytes())
            merger.add(wheel)
    return merger.write(folder)


def _on(cell: Cell, given: Stack | None) -> Cell:
    return replace(cell, torch_origin=given.origin) if given else cell


def _provision_all(job: Job, blueprint: Blueprint, backend: Backend) -> _Provided:
    releases = [_provision(job, part, backend) for part in blueprint.parts or [blueprint]]
    stacks, origin = [installed for installed, _ in releases], blueprint.cell.torch_origin
    if not blueprint.parts:
        return _Provided(releases, stacks, [])
    if isinstance(origin, InstalledTorch):
        return _Provided(releases, [existing.to_run_in(origin.environment)], [])
    return _Provided(releases, stacks, portable.other_pythons(job, blueprint.cell.arch))


def _provision(job: Job, blueprint: Blueprint, backend: Backend) -> tuple[Stack, Toolchain]:
    cell, origin = blueprint.cell, blueprint.cell.torch_origin
    assert not isinstance(cell.deepspeed, Releases)
    source = blueprint.fork or deepspeed.fetch(job, cell.deepspeed)
    if isinstance(origin, InstalledTorch):
        installed = existing.stack(job, origin, source)
    else:
        target = cell.target(blueprint.target.glibc, source.version)
        if blueprint.target.is_portable:
            toolchain.check_buildable(cell.cuda, cell.arch)
            target = portable.built_on(job.recipes, target)
        installed = stack.install(job, source, target)
    tools = _toolchain(job, blueprint, installed)
    object_cache.install(job)
    # The verify stage takes cuobjdump from a toolkit without a cell's extra headers.
    toolchain.install(job, toolchain.specs(job.recipes, cell.cuda, cell.arch), cell.arch)
    backend.fetch(job, cell.python)
    return installed, tools


def _toolchain(job: Job, blueprint: Blueprint, installed: Stack) -> Toolchain:
    cell = blueprint.cell
    specs = inputs.toolchain_specs(job.recipes, cell, installed.source.version)
    if "cuda" in specs:
        recipe = job.recipes.portable if blueprint.target.is_portable else job.recipes.toolchain
        packages = recipe.cuda_headers
        specs["cuda"] += [package for package in packages if not installed.has_headers_of(package)]
    if blueprint.target.is_portable:
        specs["wheels"] = [*specs.get("wheels", []), job.recipes.portable.nanobind]
        portable.backend_headers(job, cell.arch)
    return toolchain.install(job, specs, cell.arch)


def _compile_and_audit(job: Job, written: project.Project, backend: Backend, folder: Path) -> Path:
    try:
        built = backend.build_wheel(job, written, folder / "built")
    except CommandError as error:
        killed = written.layout.root / KILLED
        if killed.exists():
            raise FactoryError(
                f"the compiler was killed on {killed.read_text()}, even when run alone: most "
                "likely for memory. Give this build more; what was compiled is kept."
            ) from error
        # Only a part of a portable wheel names a release here.
        release = next(iter(written.manifest.releases), None)
        if release and not job.recipes.describe(release) and not is_disk_full(error):
            raise FactoryError(
                f"{error}\nDeepSpeed {release} is newer than this opfactory, and may use more of "
                "torch than a portable wheel has. Upgrade opfactory, or give that release exact "
                "wheels."
            ) from error
        raise
    object_cache.warn_of_remote_failures(job, written.layout)
    return audit.finish(job, written, built, folder)


def _record(job: Job, index: StaticIndex, blueprint: Blueprint) -> Record | None:
    record = index.record(blueprint.filename)
    if record is not None:
        published = record.binary.inputs if record.binary else {}
        changes.refuse_changes(record, inputs_given(job, blueprint, published), blueprint.cell)
    return record


def _offer(job: Job, index: StaticIndex, blueprint: Blueprint) -> None:
    _add_companions(job, index, blueprint.target)
    index.refresh([blueprint.filename])


def _add_companions(job: Job, index: Index, target: Target, nearby: Path | None = None) -> None:
    is_one_release = target.deepspeed_is_release and not target.is_portable
    companions.publish(job, index, target.deepspeed if is_one_release else None, nearby)
    if target.is_portable:
        companions.publish_front(job, index, nearby)


# Before a run, to learn what an index already has.


def already_published(
    job: Job, cells: Sequence[Cell], index: StaticIndex, given: Stack | None = None
) -> dict[Cell, str]:
    """Return the wheels of the cells that need no work. It needs no network and no backend."""
    found, releases = {}, set()
    for cell in cells:
        if isinstance(cell.deepspeed, Checkout | GitRevision):
            continue  # A fork has to be fetched first.
        # build_cell will report an error, as that cell's failure.
        with contextlib.suppress(FactoryError):
            blueprint = resolve(replace(job, offline=True), _on(cell, given))
            record = _record(job, index, blueprint)
            if record and record.verified:
                if cell.deepspeed not in releases:
                    _add_companions(job, index, blueprint.target)
                    releases.add(cell.deepspeed)
                found[cell] = blueprint.filename
    if found:
        index.refresh(found.values())  # Their publisher may have died before the pages.
    return found


def refuse_changes(job: Job, cell: Cell, index: StaticIndex) -> None:
    """Raise if the index has the cell's revision, from other inputs."""
    if not cell.pending:
        _record(job, index, resolve(job, cell))


# For a wheel that has been built.


def verify_wheel(job: Job, wheel: OpenWheel) -> list[Verified]:
    """Verify a wheel against the stack that its manifest names."""
    target = wheel.manifest.target
    if not target.is_of_releases:
        raise FactoryError(
            f"{wheel.path.name} was built for a fork or a private torch, which cannot be "
            "fetched by name. Install it where those are, and run: ds-prebuilt-ops selftest"
        )
    if target.is_portable:
        built_on = portable.built_on(job.recipes, target)
        releases = sorted(wheel.manifest.releases, key=numbers)
        sources = [deepspeed.fetch(job, Release(release)) for release in releases]
        stacks = [stack.install(job, source, built_on) for source in sources]
        return verify_portable(job, wheel, stacks, portable.other_pythons(job, target.arch))
    source = deepspeed.fetch(job, Release(target.deepspeed))
    return verify(job, wheel, stack.install(job, source, target))


def publish_wheel(job: Job, wheel: OpenWheel, index: Index, refresh: bool = True) -> Published:
    """Publish a wheel. It is verified first, unless the record beside it says that it was.

    Each refresh makes a new selector, so a caller with many wheels does that once, afterwards.
    """
    manifest, path = wheel.manifest, wheel.path
    names = [op.name for op in manifest.ops]
    changes.warn_of_dropped_ops(
        job, index, manifest.target, manifest.revision, names, manifest.inputs
    )
    beside = path.with_name(f"{path.name}.json")
    record = Record.loads(beside.read_bytes()) if beside.exists() else None
    vouched = record and (record.filename, record.sha256) == (path.name, file_sha256(path))
    verified = (record.verified if record and vouched else None) or verify_wheel(job, wheel)
    is_new = index.add(path.name, path.read_bytes(), verified)
    _add_companions(job, index, manifest.target, path.parent)
    if refresh:
        index.refresh([path.name])
    return Published(path.name, is_new)


# Single stages, for `fetch` and for programs that drive the factory.


def fetch_cell(job: Job, cell: Cell, backend: Backend) -> Stack:
    """Download all that ``build_cell`` would."""
    with job.cache.scratch():
        blueprint = resolve(job, cell)
        job = replace(job, recipes=blueprint.recipes)
        return _provision_all(job, blueprint, backend).stacks[-1]


def cell_for_environment(
    job: Job, python: str, ops: Sequence[str], revision: int
) -> tuple[Cell, Stack]:
    """Return a cell whose wheel fits only the torch and DeepSpeed that this Python has."""
    cell = existing.own_cell(job, python, ops, revision)
    origin = cell.torch_origin
    assert isinstance(origin, InstalledTorch)
    return cell, existing.stack(job, origin, existing.own_source(job, origin.environment))


@contextlib.contextmanager
def open_project(
    job: Job, cell: Cell, installed: Stack, identity: object = None
) -> Iterator[project.Project]:
    """Write a cell's project in a folder of its own, and remove that afterwards.

    ``identity`` is there for older callers, and is not used.
    """
    blueprint = resolve(job, _on(cell, installed))
    job = replace(job, recipes=blueprint.recipes)
    tools = _toolchain(job, blueprint, installed)
    with project.write(job, blueprint, installed, tools) as written:
        yield written


def make_wheel(
    job: Job,
    cell: Cell,
    installed: Stack,
    backend: Backend,
    folder: Path,
    identity: object = None,
    before_compiling: Callable[[], object] | None = None,
    published: object = None,
) -> Path:
    """Compile and audit a cell. The wheel is not verified yet.

    The last three parameters are there for older callers. Only ``before_compiling`` is used.
    """
    with open_project(job, cell, installed) as written:
        if before_compiling:
            before_compiling()
        return _compile_and_audit(job, written, backend, folder)
