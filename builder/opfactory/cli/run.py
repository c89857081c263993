"""Shows a run of cells, and how it ended."""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import typer

from .. import schedule
from ..cell import PlannedCell
from ..ds_prebuilt_ops.spec.names import LOADER
from ..index import backlog, faults, open_static
from ..index.outcomes import BuildOutcome
from ..job import Job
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
) -> None:
    with bar.showing(len(cells)):
        ended = schedule.build(job, cells, out, backend, scheduler, _Terminal(as_json))
    kept = {outcome.wheel for outcome in ended.values() if outcome.outcome == "up to date"}
    if kept:
        found = faults.in_index(open_static(str(out), to_write=False), job.recipes)
        lines = display.faulty([one for one in found if one.wheel in kept])
        for line in [*lines, *display.yanked(backlog.yanked(cells, str(out), job.recipes))]:
            display.say(line)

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
