"""The commands that fetch, build and verify cells."""

from __future__ import annotations

import enum
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import pipeline, recipes, schedule
from ..cache import Cache
from ..cache.lockfile import Lock
from ..cell import PlannedCell
from ..ds_prebuilt_ops.spec.names import SUPPLEMENT_PACKAGE
from ..errors import InputError
from ..index.requests import Requests
from ..job import Job
from ..matrix import Plan
from ..project import object_cache
from ..provision import existing
from ..recipes import Recipes
from ..schedule import overlap
from ..schedule.upgrade import Upgrade, prepare
from ..system import resources
from ..verify import OpenWheel
from . import display, run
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
UpgradeOption = Annotated[
    bool,
    typer.Option("--upgrade", help="Add new releases in the matrix's ranges to the lock file."),
]


def fetch(
    matrix_file: MatrixOption = None,
    profile: ProfileOption = None,
    only: OnlyOption = None,
    backend: BackendOption = BackendName.auto,
    shard: ShardOption = None,
    sample: SampleOption = False,
    upgrade: UpgradeOption = False,
) -> None:
    """Download all that `build --offline` needs."""
    job, cells, releases = _start(matrix_file, profile, only, shard, sample, upgrade)
    chosen, failed = schedule.choose_backend(job, backend.value), []
    for number, cell in enumerate(cells, 1):
        own = schedule.job_for(job, cell, display.progress(f"[{number}/{len(cells)}] {cell}"))
        if attempt(own, str(cell), partial(pipeline.fetch_cell, own, cell, chosen)):
            print(f"fetched: {cell}", flush=True)
        else:
            failed.append(cell)
    if upgrade:
        releases.record(job.lock, set(cells) - set(failed), failed)
    if failed:
        display.say(f"{len(failed)} of {len(cells)} cells could not be fetched.")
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
    requested: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only the cells requested there, the most wanted first."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each cell's outcome.")] = False,
    plain: Annotated[
        bool, typer.Option("--plain", help="Reuse no object and no result of a check.")
    ] = False,
    upgrade: UpgradeOption = False,
) -> None:
    """Build, verify and publish each cell that the index lacks."""
    if for_env and (matrix_file or profile or only or shard or sample or scheduler or requested):
        raise InputError(
            "--for-env takes the place of a matrix. Drop --matrix, --profile, --only, --sample, "
            "--shard, --requested and --scheduler."
        )
    if not for_env and (ops or revision):
        raise InputError(
            "--ops and --revision go with --for-env. A matrix has keys of those names."
        )
    if upgrade and (offline or for_env):
        raise InputError(
            "--upgrade asks pip's indexes about a matrix's ranges. Drop it, or drop "
            f"{'--offline, or upgrade with `fetch`' if offline else '--for-env'}."
        )
    if not for_env:
        job, cells, releases = _start(
            matrix_file, profile, only, shard, sample, upgrade, offline, out, requested
        )
        ended = run.build_cells(
            replace(job, plain=plain), cells, out, backend.value, as_json, scheduler
        )
        failed = [cell for cell in cells if ended[cell].outcome == "failed"]
        if upgrade:
            releases.record(job.lock, set(cells) - set(failed), failed)
        run.report(job, ended, out, as_json)
        return
    if backend is BackendName.container:
        raise InputError("--for-env builds on the host, where that environment is. Drop --backend.")
    job = start_job(f"For {for_env}", recipes.load(), offline)
    cell = existing.own_cell(job, for_env, ops or [], revision or 1)
    ended = run.build_cells(replace(job, plain=plain), [cell], out, "host", as_json)
    run.report(job, ended, out, as_json)


def verify(wheels: Annotated[list[Path], typer.Argument(metavar="WHEEL...")]) -> None:
    """Check wheels in a clean environment with no toolchain."""
    data, cache = recipes.load(), Cache.open()
    failed = False
    # A supplement is checked with the wheel that requires it.
    binaries = [path for path in wheels if not path.name.startswith(SUPPLEMENT_PACKAGE)]
    for wheel in [OpenWheel.read(path) for path in binaries or wheels]:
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
    upgrade: bool,
    offline: bool = False,
    index: Path | None = None,
    requested: Path | None = None,
) -> tuple[Job, list[PlannedCell], Upgrade]:
    data, path = recipes.load(), matrix_file or DEFAULT_MATRIX
    lock = Lock.beside(path)
    asking = replace(Job.start("releases", data, Cache.open(), display.say), lock=lock)
    releases = prepare(asking, path, index, asks_pip=upgrade)
    selected = read_plan(path, profile, only, data, shard, sample, releases.after)
    if requested:
        selected = Plan(Requests(requested).among(selected.cells), [])
    heading = [
        *display.added_releases(releases, upgrade),
        *display.summary(selected.cells),
        *display.few_notes(selected),
    ]
    job = start_job("\n".join(heading), data, offline)
    cells = selected.cells if requested else overlap.by_downloads(selected.cells)
    return replace(job, lock=lock), cells, releases
