"""Builds a list of cells, and reports and keeps how each ends."""

from __future__ import annotations

import contextlib
import json
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import typer

from .. import backends, pipeline
from ..cell import Cell, Checkout
from ..ds_prebuilt_ops.spec.names import LOADER
from ..farm import cluster, overlap
from ..index import StaticIndex, last_selector, outcomes
from ..index.outcomes import Outcome
from ..index.store import FolderStore
from ..job import Job
from ..pipeline import Published
from ..provision.stack import Stack
from . import display
from .failures import attempt


def choose(job: Job, name: str) -> backends.Backend:
    chosen, why = backends.choose(job, name)
    job.progress(f"backend: {why}")
    return chosen


def each(job: Job, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Job]]:
    """Yield each cell with a job of its own, which has its own log and heading."""
    for number, cell in enumerate(cells, 1):
        yield cell, _own_job(job, cell, display.progress(f"[{number}/{len(cells)}] {cell}"))


def _own_job(job: Job, cell: Cell, progress: Callable[[str], None]) -> Job:
    return replace(
        job, log=Job.start(cell.name, job.recipes, job.cache, progress).log, progress=progress
    )


def _about(job: Job, cell: Cell, message: str) -> None:
    job.progress(f"{cell}: {message}")


_Report = Callable[[tuple[Cell, Outcome]], None]


def _here(
    job: Job,
    cells: Sequence[Cell],
    index: StaticIndex,
    backend: str,
    stack: Stack | None,
    report: _Report,
) -> None:
    chosen, at_once = choose(job, backend), overlap.cells_at_once(len(cells))

    def build(job: Job, number: int, cell: Cell) -> tuple[Cell, Outcome]:
        place = f"[{number}/{len(cells)}]"
        own = _own_job(job, cell, display.progress(f"{place} {cell}", f"{place} " * (at_once > 1)))
        work = partial(pipeline.build_cell, own, cell, index, chosen, stack)
        return cell, _outcome(own, cell, work)

    with overlap.taking_turns(job) as shared:
        works = [partial(build, shared, number, cell) for number, cell in enumerate(cells, 1)]
        overlap.run(works, at_once, report)


def _on_cluster(
    job: Job,
    cells: Sequence[Cell],
    index: StaticIndex,
    backend: str,
    scheduler: str,
    report: _Report,
) -> None:
    with cluster.connect(scheduler, backend) as workers:
        jobs = {cell: _own_job(job, cell, partial(_about, job, cell)) for cell in cells}
        for cell, publish in workers.build(jobs, index, job.progress):
            report((cell, _outcome(jobs[cell], cell, publish)))


def build_cells(
    job: Job,
    cells: Sequence[Cell],
    out: Path,
    backend: str,
    as_json: bool,
    scheduler: str | None = None,
    stack: Stack | None = None,
) -> None:
    index, ended = StaticIndex(FolderStore.open(out)), {}

    def report(cell: Cell, outcome: Outcome) -> None:
        ended[cell] = outcome
        if outcome.wheel and not as_json:
            print(f"{outcome.outcome}: {outcome.wheel}", flush=True)

    def keep(result: tuple[Cell, Outcome]) -> None:
        report(*result)
        outcomes.keep(index.store, result[1])

    for cell, filename in pipeline.already_published(job, cells, index, stack).items():
        report(cell, Outcome(cell.name, cell.axes, cell.revision, "up to date", filename))
    left = [cell for cell in cells if cell not in ended]
    # A worker cannot see a checkout, which is on this machine's disk.
    local = [cell for cell in left if not scheduler or isinstance(cell.deepspeed, Checkout)]
    remote = [cell for cell in left if not isinstance(cell.deepspeed, Checkout)]
    with last_selector.assured(out) if left[1:] else contextlib.nullcontext(), index.long_run():
        if scheduler and remote:
            _on_cluster(job, remote, index, backend, scheduler, keep)
        if local:
            _here(job, local, index, backend, stack, keep)
    _conclude({cell: ended[cell] for cell in cells}, out, as_json)


def _outcome(job: Job, cell: Cell, work: Callable[[], Published]) -> Outcome:
    started, errors = time.monotonic(), list[str]()
    published = attempt(job, str(cell), work, on_failure=errors.append)
    if published:
        job.progress("done" if published.is_new else "already published")
    return Outcome(
        name=cell.name,
        cell=cell.axes,
        revision=cell.revision,
        outcome=("built" if published.is_new else "up to date") if published else "failed",
        wheel=published.filename if published else None,
        error=errors[0] if errors else None,
        ended=datetime.now(timezone.utc).isoformat(),
        seconds=round(time.monotonic() - started, 1),
        log=str(job.log.path),
    )


def _conclude(ended: dict[Cell, Outcome], out: Path, as_json: bool) -> None:
    failed = [cell for cell, outcome in ended.items() if outcome.outcome == "failed"]
    if as_json:
        print(json.dumps([asdict(outcome) for outcome in ended.values()], indent=2), flush=True)
    elif len(failed) < len(ended):
        url = shlex.quote((out.resolve() / "simple").as_uri())
        print("\nInstall it beside torch and DeepSpeed with:")
        print(f"pip install --index-url {url} {LOADER}", flush=True)
    if failed:
        display.say(f"{len(failed)} of {len(ended)} cells failed. Running again builds only those.")
        for cell in failed:
            display.say(f"  {cell}")
        raise typer.Exit(1)
