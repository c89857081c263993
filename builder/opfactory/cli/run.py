"""Shows a run of cells, and how it ended."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import typer

from .. import schedule
from ..cell import PlannedCell
from ..ds_prebuilt_ops.spec.names import LOADER
from ..index import faults, open_static
from ..index.outcomes import BuildOutcome
from ..job import Job
from ..schedule.gaps import gaps_of
from . import bar, display, failures


@dataclass(frozen=True)
class _Terminal:
    as_json: bool

    def begin(self, heading: str, label: str, cell: PlannedCell) -> Callable[[str], None]:
        return display.progress(heading, label, cell.name)

    def fail(self, job: Job, what: str, error: Exception) -> tuple[str, Path]:
        return failures.report(job, what, error)

    def end(self, outcome: BuildOutcome) -> None:
        if bar.current:
            bar.current.end_cell(outcome.name)
        if outcome.wheel and not self.as_json:
            print(f"{outcome.outcome}: {outcome.wheel}", flush=True)


def build_cells(
    job: Job,
    cells: Sequence[PlannedCell],
    out: Path,
    backend: str,
    as_json: bool,
    scheduler: str | None = None,
) -> dict[PlannedCell, BuildOutcome]:
    with bar.showing(len(cells)):
        return schedule.build(job, cells, out, backend, scheduler, _Terminal(as_json))


def report(job: Job, ended: dict[PlannedCell, BuildOutcome], out: Path, as_json: bool) -> None:
    """Exit 1 if a cell failed, or if a wheel that this run built lacks something.

    A later run names that again but exits 0, so that a daily job fails only over news.
    """
    index = open_static(str(out), to_write=False)
    kept = {outcome.wheel for outcome in ended.values() if outcome.outcome == "up to date"}
    found = faults.in_index(index, job.recipes) if kept else []
    gaps = gaps_of(ended, index)
    for line in [*display.faulty([one for one in found if one.wheel in kept]), *display.gaps(gaps)]:
        display.say(line)

    failed = [cell for cell, outcome in ended.items() if outcome.outcome == "failed"]
    if as_json:
        print(display.outcomes_json(ended, gaps), flush=True)
    elif len(failed) < len(ended):
        url = shlex.quote((out.resolve() / "simple").as_uri())
        print("\nInstall it beside torch and DeepSpeed with:")
        print(f"pip install --index-url {url} {LOADER}", flush=True)
    if failed:
        display.say(f"{len(failed)} of {len(ended)} cells failed. Running again builds only those.")
        for cell in failed:
            display.say(f"  {cell}")
    if failed or any(ended[cell].outcome == "built" and gaps[cell].is_failure for cell in gaps):
        raise typer.Exit(1)
