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

from .. import backends, pipeline, published
from ..cell import AUTO, Checkout, PlannedCell
from ..index import StaticIndex, last_selector, outcomes
from ..index.outcomes import BuildOutcome
from ..index.store import FolderStore
from ..job import Job
from ..pipeline import Published
from ..published.history import revision_in
from . import cluster, overlap


class Watcher(Protocol):
    """Shows a run to its user."""

    def begin(self, heading: str, label: str, cell: PlannedCell) -> Callable[[str], None]:
        """Return what takes a cell's progress. ``label`` tells it from that of other cells."""

    def fail(self, job: Job, what: str, error: Exception) -> tuple[str, Path]:
        """Return the error's message, and where its log is kept."""

    def end(self, outcome: BuildOutcome) -> None: ...


def build(
    job: Job,
    cells: Sequence[PlannedCell],
    out: Path,
    backend: str,
    scheduler: str | None,
    watcher: Watcher,
) -> dict[PlannedCell, BuildOutcome]:
    run = _Run(job, StaticIndex(FolderStore.open(out)), backend, watcher, {})
    for cell, standing in published.wheels_of(job, cells, run.index).items():
        run.keep_up_to_date(cell, standing.blueprint.cell.revision, standing.blueprint.filename)
    left = [cell for cell in cells if cell not in run.ended]
    # A worker cannot see a checkout, which is on this machine's disk.
    remote = [cell for cell in left if not any(isinstance(one, Checkout) for one in cell.forks)]
    sent = set(remote) if scheduler else set()
    local = [cell for cell in left if cell not in sent]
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


def job_for(job: Job, cell: PlannedCell, progress: Callable[[str], None]) -> Job:
    """Give a cell its own log."""
    log = Job.start(cell.name, job.recipes, job.cache, progress).log
    return replace(job, log=log, progress=progress)


@dataclass(frozen=True)
class _Run:
    job: Job
    index: StaticIndex
    backend: str
    watcher: Watcher
    ended: dict[PlannedCell, BuildOutcome]

    def keep_up_to_date(self, cell: PlannedCell, revision: int, wheel: str) -> None:
        outcome = BuildOutcome(cell.name, cell.axes, revision, "up to date", wheel)
        last = outcomes.of(self.index.store, cell.name) if cell.revision == AUTO else None
        if last and last.outcome == "failed":  # That revision is no longer wanted.
            outcomes.keep(self.index.store, outcome)
        self.ended[cell] = outcome
        self.watcher.end(outcome)

    def here(self, cells: Sequence[PlannedCell]) -> None:
        backend = choose_backend(self.job, self.backend)
        at_once = overlap.cells_at_once(len(cells))

        def one(job: Job, number: int, cell: PlannedCell) -> tuple[PlannedCell, BuildOutcome]:
            place = f"[{number}/{len(cells)}] "
            progress = self.watcher.begin(f"{place}{cell}", place if at_once > 1 else "", cell)
            job = job_for(job, cell, progress)
            work = partial(pipeline.build_cell, job, cell, self.index, backend)
            return cell, self._outcome(job, cell, work)

        with overlap.taking_turns(self.job) as shared:
            works = [partial(one, shared, number, cell) for number, cell in enumerate(cells, 1)]
            overlap.run(works, at_once, lambda result: self._keep(*result))

    def on_cluster(self, cells: Sequence[PlannedCell], scheduler: str) -> None:
        def about(cell: PlannedCell, message: str) -> None:
            self.job.progress(f"{cell}: {message}")

        with cluster.connect(scheduler, self.backend) as workers:
            jobs = {cell: job_for(self.job, cell, partial(about, cell)) for cell in cells}
            for cell, publish in workers.build(jobs, self.index, self.job.progress):
                self._keep(cell, self._outcome(jobs[cell], cell, publish))

    def _outcome(self, job: Job, cell: PlannedCell, work: Callable[[], Published]) -> BuildOutcome:
        started = time.monotonic()
        outcome = BuildOutcome(cell.name, cell.axes, cell.revision, "failed", log=str(job.log.path))
        try:
            result = work()
        except Exception as error:
            message, log = self.watcher.fail(job, str(cell), error)
            revision = published.failed_revision(job, cell, self.index)
            outcome = replace(outcome, revision=revision, error=message, log=str(log))
        else:
            job.progress("done" if result.is_new else "already published")
            outcome = replace(
                outcome,
                revision=revision_in(result.filename) or cell.revision,
                outcome="built" if result.is_new else "up to date",
                wheel=result.filename,
            )
        seconds = round(time.monotonic() - started, 1)
        return replace(outcome, ended=datetime.now(timezone.utc).isoformat(), seconds=seconds)

    def _keep(self, cell: PlannedCell, outcome: BuildOutcome) -> None:
        self.ended[cell] = outcome
        self.watcher.end(outcome)
        outcomes.keep(self.index.store, outcome)
