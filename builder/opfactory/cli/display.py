"""How results and progress look. Results go to stdout, progress to stderr."""

from __future__ import annotations

import json
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict

from rich.console import Console
from rich.table import Table

from ..cell import AUTO, AXES, PlannedCell
from ..ds_prebuilt_ops.spec.names import numbers
from ..ds_prebuilt_ops.spec.urls import printable_text
from ..index.faults import Faulty
from ..index.outcomes import BuildOutcome
from ..index.outdated import Update
from ..matrix import Plan, estimate
from ..schedule.fanout import Batch
from ..schedule.gaps import Gaps
from ..schedule.upgrade import Upgrade
from ..verified import Verified
from . import bar

_MOST_VALUES, _MOST_NOTES, _MOST_ROWS = 12, 5, 20


def say(message: str) -> None:
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # One write, as threads share it.


def progress(heading: str, label: str = "", cell: str = "") -> Callable[[str], None]:
    """Print a heading, and return a function that prints a timed step below it.

    ``label`` starts each step, where those of several cells are mixed. ``cell`` names the cell for
    the progress bar, if there is one.
    """
    say(heading)
    start = time.monotonic()

    def step(message: str) -> None:
        if bar.current and bar.current.takes(cell, message):
            return
        minutes, seconds = divmod(round(time.monotonic() - start), 60)
        say(f"  {label}{minutes:2}:{seconds:02}  {message}")

    return step


def plan_json(plan: Plan) -> str:
    return json.dumps([_cell_json(cell) for cell in plan.cells], indent=2)


def plan_github(batches: Sequence[Batch]) -> str:
    """One line for ``strategy.matrix``, through ``fromJSON``."""
    jobs = [
        {
            "name": f"{number}/{len(batches)}: {batch.name}",
            "arch": batch.arch,
            "cells": len(batch.cells),
            # A line each, for `xargs -L 1`, which undoes the quoting and expands nothing.
            "selections": "\n".join(map(shlex.join, batch.selections)),
        }
        for number, batch in enumerate(batches, 1)
    ]
    return json.dumps({"include": jobs})


def summary(cells: Sequence[PlannedCell]) -> list[str]:
    """A few lines, however many cells there are."""
    if not cells:
        return ["No cell is left to build."]
    cost = estimate(cells)
    hours = f"{max(cost.cpu_hours, 0.1):,.{0 if cost.cpu_hours >= 10 else 1}f}"
    lines = [
        f"{_count(cells)}: about {hours} CPU hours and {cost.gigabytes:,.0f} GB of disk, "
        "from an empty cache. OPFACTORY_CACHE_LIMIT bounds the disk."
    ]
    for axis in AXES:
        values = sorted(
            {v for cell in cells for v in _values(cell, axis)}, key=lambda v: (numbers(v), v)
        )
        lines.append(f"  {axis:<10} {', '.join(_abridged(values))}")
    return lines


def _values(cell: PlannedCell, axis: str) -> Sequence[str]:
    return [*cell.releases, *map(str, cell.forks)] if axis == "deepspeed" else [cell.axes[axis]]


def _abridged(values: Sequence[str]) -> Sequence[str]:
    if len(values) <= _MOST_VALUES:
        return values
    return [*values[:2], f"({len(values) - 4} more)", *values[-2:]]


def _revision(cell: PlannedCell) -> int | str:
    return "auto" if cell.revision == AUTO else cell.revision


def _count(cells: Sequence[PlannedCell]) -> str:
    return "1 cell" if len(cells) == 1 else f"{len(cells)} cells"


def few_notes(plan: Plan) -> list[str]:
    every = notes(plan)
    more = len(every) - _MOST_NOTES
    if more <= 1:
        return every
    # What was dropped is the least surprising.
    every.sort(key=lambda note: note.startswith("dropped"))
    return [
        *every[:_MOST_NOTES],
        f"and {more} more notes, which `opfactory plan --format table` lists",
    ]


def print_plan(plan: Plan, in_full: bool = True) -> None:
    print(*summary(plan.cells), "", sep="\n")
    if not in_full and len(plan.cells) > _MOST_ROWS:
        print(*few_notes(plan), "`--format table` lists each cell.", sep="\n")
        return
    rows = [
        [
            *(" ".join(_abridged(_values(cell, axis))) for axis in AXES),
            " ".join(cell.gpu_arch) or "-",
            " ".join(cell.ops),
            str(_revision(cell)),
        ]
        for cell in plan.cells
    ]
    print_table([*AXES, "gpu_arch", "ops", "revision"], rows, wrap=("deepspeed", "gpu_arch", "ops"))
    print(f"\n{_count(plan.cells)}")
    left_out: dict[str, set[str]] = {}
    for cell in plan.cells:
        for name, reason in cell.omitted:
            left_out.setdefault(reason, set()).add(name)
    for reason, names in left_out.items():
        print(f"left out where {reason}: {', '.join(sorted(names))}")
    for note in notes(plan):
        print(note)


def notes(plan: Plan) -> list[str]:
    return list(dict.fromkeys(note.text for note in plan.notes))


def updates_json(updates: Iterable[Update]) -> str:
    return json.dumps([asdict(update) for update in updates], indent=2)


def print_updates(updates: Sequence[Update]) -> None:
    for update in updates:
        line = f"{update.project} {update.version} is newer than {update.newer_than}"
        if update.needs_recipe:
            line += "; recipes/torch.yaml lacks it, so `plan` cannot list its flavours"
        print(line)
    if not updates:
        say("The matrix lacks no newer release.")


def faulty(found: Sequence[Faulty]) -> list[str]:
    """A few lines, however many wheels there are."""
    groups: dict[tuple[str, str], list[str]] = {}
    for one in found:
        groups.setdefault((one.reason, one.fix), []).append(one.wheel)
    lines = []
    for (reason, fix), wheels in groups.items():
        lines += [f"faulty: {wheel}" for wheel in wheels[:_MOST_ROWS]]
        if wheels[_MOST_ROWS:]:
            lines.append(f"and {len(wheels) - _MOST_ROWS} more, which `status --json` lists")
        lines += [f"  {reason}.", f"  fix: {fix}"]
    return lines


def yanked(cells: Sequence[PlannedCell]) -> list[str]:
    if not cells:
        return []
    lines = [f"yanked: {cell}" for cell in cells[:_MOST_ROWS]]
    lines += [f"and {len(cells) - _MOST_ROWS} more"] if cells[_MOST_ROWS:] else []
    fixes = {
        False: "to build a wheel in its place, raise `revision` in the matrix",
        True: "`revision: auto` builds a wheel in its place once its inputs or opfactory change",
    }
    kinds = sorted({cell.revision == AUTO for cell in cells})
    return [*lines, *(f"  fix: {fixes[is_auto]}" for is_auto in kinds)]


def added_releases(upgrade: Upgrade, was_asked_for: bool) -> list[str]:
    if was_asked_for and not upgrade.after:
        return ['--upgrade found no range in the matrix. Write one like `deepspeed: ">=0.20"`.']
    where = "new" if was_asked_for else "on the index, though not in the lock file"
    return [
        f"{where}: {project} {', '.join(sorted(releases, key=numbers))}"
        for project, releases in upgrade.added.items()
        if releases
    ]


def gaps(found: Mapping[PlannedCell, Gaps]) -> list[str]:
    """A few lines, however many cells have the same gap."""
    lines = []
    for own in found.values():
        for release, causes in own.failed.items():
            for op, cause in causes.items():
                first, *rest = cause.splitlines() or [""]
                lines.append(f"failed op: {op} of DeepSpeed {release}, in {own.wheel}: {first}")
                lines += [f"    {line}" for line in rest]
    if lines:
        lines.append(
            "  fix: the other ops are published. Upgrade opfactory, which may mend it, or give "
            "that op an exact wheel"
        )
    unknown: dict[str, set[str]] = {}
    for own in found.values():
        for release, names in own.unknown.items():
            for name in names:
                unknown.setdefault(name, set()).add(release)
    for name, releases in unknown.items():
        shown = ", ".join(sorted(releases, key=numbers))
        lines.append(f"unknown op: {name} of DeepSpeed {shown} is in no set, so it was not built")
    for own in found.values():
        if own.withheld:
            lines.append(
                f"withheld: DeepSpeed {', '.join(own.withheld)}, whose ops come out as yanked "
                f"ones; the newest wheel is {own.wheel}"
            )
    if gained := [own.gained for own in found.values() if own.gained]:
        lines.append(
            f"note: since {len(gained)} of these wheels were published, their sets have gained "
            f"{', '.join(sorted(set().union(*gained)))}. To add those, raise `revision`."
        )
    # A compiler's message, and a builder's name, are text from DeepSpeed's sources.
    return [*map(printable_text, lines), *yanked([one for one in found if found[one].is_yanked])]


def outcomes_json(
    ended: Mapping[PlannedCell, BuildOutcome], found: Mapping[PlannedCell, Gaps]
) -> str:
    rows = []
    for cell, outcome in ended.items():
        own = found.get(cell, Gaps(""))
        more = {"failed_ops": own.failed, "unknown_ops": own.unknown, "withheld": own.withheld}
        rows.append(asdict(outcome) | more)
    return json.dumps(rows, indent=2)


def print_verified(verified: Iterable[Verified]) -> None:
    rows = [
        [row.op, ", ".join(row.accelerators), row.instruction_set, ", ".join(row.checks)]
        for row in verified
    ]
    print_table(["op", "accelerator", "instruction set", "checked"], rows, wrap=("checked",))


def print_table(columns: list[str], rows: list[list[str]], wrap: tuple[str, ...]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name, no_wrap=name not in wrap, overflow="fold")
    for row in rows:
        table.add_row(*row)
    # Down a pipe, a row stays on one line for grep.
    Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 10_000).print(
        table
    )


def _cell_json(cell: PlannedCell) -> dict[str, object]:
    return {
        **cell.axes,
        "gpu_arch": cell.gpu_arch,
        "ops": cell.ops,
        "omitted": dict(cell.omitted),
        "revision": _revision(cell),
    }
