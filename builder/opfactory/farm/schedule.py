"""Takes a list of cells through the pipeline, here or on a cluster, and keeps how each ends."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Protocol

from .. import backends, pipeline
from ..cell import Cell, Checkout
from ..index import StaticIndex, last_selector, outcomes
from ..index.outcomes import Outcome
from ..index.store import FolderStore
from ..job import Job
from ..pipeline import Published
from . import cluster, overlap


class Watcher(Protocol):
    """Shows a run to its user."""

    def begin(self, heading: str, label: str, cell: Cell) -> Callable[[str], None]:
        """Return what takes a cell's progress. ``label`` tells it from that of other cells."""

    def fail(self, job: Job, what: str, error: Exception) -> tuple[str, Path]:
        """Return the error's message, and where its log is kept."""

    def end(self, outcome: Outcome) -> None: ...


def build(
    job: Job,
    cells: Sequence[Cell],
    out: Path,
    backend: str,
    scheduler: str | None,
    watcher: Watcher,
) -> dict[Cell, Outcome]:
    run = _Run(job, StaticIndex(FolderStore.open(out)), backend, watcher, {})
    for cell, filename in pipeline.already_published(job, cells, run.index).items():
        run.ended[cell] = Outcome(cell.name, cell.axes, cell.revision, "up to date", filename)
        watcher.end(run.ended[cell])
    left = [cell for cell in cells if cell not in run.ended]
    # A worker cannot see a checkout, which is on this machine's disk.
    local = [cell for cell in left if not scheduler or isinstance(cell.deepspeed, Checkout)]
    remote = [cell for cell in left if not isinstance(cell.deepspeed, Checkout)]
    with last_selector.assured(out) if left[1:] else contextlib.nullcontext(), run.index.long_run():
        if scheduler and remote:
            run.on_cluster(remote, scheduler)
        if local:
            run.here(local)
    return {cell: run.ended[cell] for cell in cells}


def choose_backend(job: Job, name: str) -> backends.Backend:
    chosen, why = backends.choose(job, name)
    job.progress(f"backend: {why}")
    return chosen


def job_for(job: Job, cell: Cell, progress: Callable[[str], None]) -> Job:
    """Give a cell its own log."""
    log = Job.start(cell.name, job.recipes, job.cache, progress).log
    return replace(job, log=log, progress=progress)


@dataclass(frozen=True)
class _Run:
    job: Job
    index: StaticIndex
    backend: str
    watcher: Watcher
    ended: dict[Cell, Outcome]

    def here(self, cells: Sequence[Cell]) -> None:
        backend = choose_backend(self.job, self.backend)
        at_once = overlap.cells_at_once(len(cells))

        def one(job: Job, number: int, cell: Cell) -> tuple[Cell, Outcome]:
            place = f"[{number}/{len(cells)}] "
            progress = self.watcher.begin(f"{place}{cell}", place if at_once > 1 else "", cell)
            job = job_for(job, cell, progress)
            work = partial(pipeline.build_cell, job, cell, self.index, backend)
            return cell, self._outcome(job, cell, work)

        with overlap.taking_turns(self.job) as shared:
            works = [partial(one, shared, number, cell) for number, cell in enumerate(cells, 1)]
            overlap.run(works, at_once, lambda result: self._keep(*result))

    def on_cluster(self, cells: Sequence[Cell], scheduler: str) -> None:
        def about(cell: Cell, message: str) -> None:
            self.job.progress(f"{cell}: {message}")

        with cluster.connect(scheduler, self.backend) as workers:
            jobs = {cell: job_for(self.job, cell, partial(about, cell)) for cell in cells}
            for cell, publish in workers.build(jobs, self.index, self.job.progress):
                self._keep(cell, self._outcome(jobs[cell], cell, publish))

    def _outcome(self, job: Job, cell: Cell, work: Callable[[], Published]) -> Outcome:
        started = time.monotonic()
        outcome = Outcome(cell.name, cell.axes, cell.revision, "failed", log=str(job.log.path))
        try:
            published = work()
        except Exception as error:
            message, log = self.watcher.fail(job, str(cell), error)
            outcome = replace(outcome, error=message, log=str(log))
        else:
            job.progress("done" if published.is_new else "already published")
            outcome = replace(
                outcome,
                outcome="built" if published.is_new else "up to date",
                wheel=published.filename,
            )
        seconds = round(time.monotonic() - started, 1)
        return replace(outcome, ended=datetime.now(timezone.utc).isoformat(), seconds=seconds)

    def _keep(self, cell: Cell, outcome: Outcome) -> None:
        self.ended[cell] = outcome
        self.watcher.end(outcome)
        outcomes.keep(self.index.store, outcome)
