"""The commands that fetch, build and verify cells."""

from __future__ import annotations

import enum
import itertools
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import backends, pipeline, recipes
from ..cache import Cache, digest
from ..cache.lockfile import Lock
from ..cell import Cell, Checkout
from ..ds_prebuilt_ops.spec.names import LOADER
from ..errors import InputError
from ..farm import cluster
from ..index import StaticIndex
from ..index.store import FolderStore
from ..job import Job
from ..pipeline import Published
from ..project import object_cache
from ..provision.stack import Stack
from ..recipes import Recipes
from ..system import resources
from ..verify import OpenWheel
from . import display
from .failures import attempt
from .planning import (
    DEFAULT_MATRIX,
    MatrixOption,
    OnlyOption,
    ProfileOption,
    SampleOption,
    ShardOption,
    read_plan,
)


class BackendName(str, enum.Enum):
    auto = "auto"
    container = "container"
    host = "host"


BackendOption = Annotated[BackendName, typer.Option(help="Where cells are compiled.")]


def fetch(
    matrix_file: MatrixOption = None,
    profile: ProfileOption = None,
    only: OnlyOption = None,
    backend: BackendOption = BackendName.auto,
    shard: ShardOption = None,
    sample: SampleOption = False,
) -> None:
    """Fill the cache and the lock file, so that `build --offline` needs no network."""
    job, cells = _start(matrix_file, profile, only, shard, sample, offline=False)
    chosen, failed = _choose(job, backend), 0
    for cell, own in _each(job, cells):
        if attempt(own, str(cell), partial(pipeline.fetch_cell, own, cell, chosen)):
            print(f"fetched: {cell}", flush=True)
        else:
            failed += 1
    if failed:
        display.say(f"{failed} of {len(cells)} cells could not be fetched.")
        raise typer.Exit(1)


def build(
    matrix_file: MatrixOption = None,
    profile: ProfileOption = None,
    only: OnlyOption = None,
    for_env: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="Build for the torch and DeepSpeed installed there."),
    ] = None,
    ops: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="With --for-env. Default: training."),
    ] = None,
    revision: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="With --for-env. Default: 1.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The index to publish to.")] = Path(
        "dist"
    ),
    backend: BackendOption = BackendName.auto,
    offline: Annotated[
        bool, typer.Option("--offline", help="Use only what `fetch` has put in the cache.")
    ] = False,
    shard: ShardOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build on this Dask cluster's workers.")
    ] = None,
    sample: SampleOption = False,
) -> None:
    """Build, verify and publish each cell that the index lacks."""
    if for_env and (matrix_file or profile or only or shard or sample or scheduler):
        raise InputError(
            "--for-env takes the place of a matrix. Drop --matrix, --profile, --only, --sample, "
            "--shard and --scheduler."
        )
    if not for_env and (ops or revision):
        raise InputError(
            "--ops and --revision go with --for-env. A matrix has keys of those names."
        )
    if not for_env:
        job, cells = _start(matrix_file, profile, only, shard, sample, offline)
        _build_cells(job, cells, out, backend, scheduler)
        return
    if backend is BackendName.container:
        raise InputError("--for-env builds on the host, where that environment is. Drop --backend.")
    job = start_job(f"For {for_env}", recipes.load(), offline)
    cell, stack = pipeline.cell_for_environment(job, for_env, ops or [], revision or 1)
    _build_cells(job, [cell], out, BackendName.host, stack=stack)


def verify(wheels: Annotated[list[Path], typer.Argument(metavar="WHEEL...")]) -> None:
    """Check wheels in a clean environment with no toolchain."""
    data, cache = recipes.load(), Cache.open()
    failed = False
    for wheel in [OpenWheel.read(path) for path in wheels]:
        job = Job.start(wheel.path.stem, data, cache, display.progress(wheel.path.name))
        verified = attempt(job, wheel.path.name, partial(pipeline.verify_wheel, job, wheel))
        if verified is None:
            failed = True
        else:
            print(f"verified: {wheel.path.name}")
            display.print_verified(verified)
    if failed:
        raise typer.Exit(1)


def start_job(heading: str, data: Recipes, offline: bool, log: str = "preparing") -> Job:
    if sys.platform != "linux":
        raise InputError("cells are built only on Linux. Run this there.")
    # A bad variable is refused before any work.
    object_cache.remote()
    resources.parallel_compiles()
    job = Job.start(log, data, Cache.open(), display.progress(heading))
    return replace(job, offline=offline)


def _start(
    matrix_file: Path | None,
    profile: str | None,
    only: list[str] | None,
    shard: str | None,
    sample: bool,
    offline: bool,
) -> tuple[Job, list[Cell]]:
    data = recipes.load()
    selected = read_plan(matrix_file, profile, only, data, shard, sample)
    lock = Lock.beside(matrix_file or DEFAULT_MATRIX)
    heading = [*display.summary(selected.cells), *display.few_notes(selected)]
    job = start_job("\n".join(heading), data, offline)
    return replace(job, lock=lock), selected.cells


def _choose(job: Job, name: BackendName) -> backends.Backend:
    chosen, why = backends.choose(job, name.value)
    job.progress(f"backend: {why}")
    return chosen


def _each(job: Job, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Job]]:
    """Yield each cell with a job of its own, which has its own log and heading."""
    for number, cell in enumerate(cells, 1):
        yield cell, _own_job(job, cell, display.progress(f"[{number}/{len(cells)}] {cell}"))


def _own_job(job: Job, cell: Cell, progress: Callable[[str], None]) -> Job:
    name = f"torch-{cell.torch}-{cell.cuda}-python-{cell.python}-{digest(cell.axes)[:8]}"
    return replace(
        job, log=Job.start(name, job.recipes, job.cache, progress).log, progress=progress
    )


def _about(job: Job, cell: Cell, message: str) -> None:
    job.progress(f"{cell}: {message}")


_Work = Iterator[tuple[Cell, Job, Callable[[], Published]]]


def _here(
    job: Job, cells: Sequence[Cell], index: StaticIndex, backend: BackendName, stack: Stack | None
) -> _Work:
    if cells:
        chosen = _choose(job, backend)
        for cell, own in _each(job, cells):
            yield cell, own, partial(pipeline.build_cell, own, cell, index, chosen, stack)


def _on_cluster(
    job: Job, cells: Sequence[Cell], index: StaticIndex, backend: BackendName, scheduler: str
) -> _Work:
    if cells:
        with cluster.connect(scheduler, backend.value) as workers:
            jobs = {cell: _own_job(job, cell, partial(_about, job, cell)) for cell in cells}
            for cell, publish in workers.build(jobs, index, job.progress):
                yield cell, jobs[cell], publish


def _build_cells(
    job: Job,
    cells: Sequence[Cell],
    out: Path,
    backend: BackendName,
    scheduler: str | None = None,
    stack: Stack | None = None,
) -> None:
    index = StaticIndex(FolderStore.open(out))
    done, failed = pipeline.already_published(job, cells, index, stack), 0
    for filename in done.values():
        print(f"up to date: {filename}", flush=True)
    left = [cell for cell in cells if cell not in done]
    # A worker cannot see a checkout, which is on this machine's disk.
    local = [cell for cell in left if not scheduler or isinstance(cell.deepspeed, Checkout)]
    remote = [cell for cell in left if not isinstance(cell.deepspeed, Checkout)]
    for cell, own, work in itertools.chain(
        _on_cluster(job, remote, index, backend, scheduler) if scheduler else (),
        _here(job, local, index, backend, stack),
    ):
        published = attempt(own, str(cell), work)
        if published is None:
            failed += 1
        else:
            own.progress("done" if published.is_new else "already published")
            print(
                f"{'built' if published.is_new else 'up to date'}: {published.filename}", flush=True
            )
    if failed:
        display.say(f"{failed} of {len(cells)} cells failed. Running again builds only those.")
    if failed < len(cells):
        print("\nInstall it beside torch and DeepSpeed with:")
        print(
            f"pip install --index-url {shlex.quote((out.resolve() / 'simple').as_uri())} {LOADER}"
        )
    if failed:
        raise typer.Exit(1)
