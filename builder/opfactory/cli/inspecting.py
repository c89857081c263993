"""The commands that only read: what an index holds, and which stacks a team uses."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import recipes
from .. import scan as scanning
from ..cell import AXES
from ..ds_prebuilt_ops.spec.names import ANY, numbers
from ..ds_prebuilt_ops.spec.urls import printable_text
from ..index import (
    StaticIndex,
    backlog,
    existing_index,
    faults,
    integrity,
    open_static,
    outcomes,
    printable,
)
from ..index.coverage import Coverage
from ..index.record import taken_portable
from ..index.requests import Requests
from . import display

_MOST_ROWS = 20


def status(
    index: Annotated[str, typer.Argument(metavar="[INDEX]", help="DIR|s3://...")] = "dist",
    requests: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder that `serve --requests` has.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Also check every file and page against its record.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print it all, as one object.")] = False,
) -> None:
    """Show what an index has published, yanked and failed to build."""
    # An index whose first cell has failed has only that cell's outcome.
    is_new = Path(index, outcomes.FOLDER).is_dir()
    opened = open_static(index if is_new else existing_index(index), to_write=False)
    found = _sections(opened, requests)
    problems = list((integrity.problems if check else integrity.of_records)(opened))
    faulty = faults.in_index(opened, recipes.load())
    gaps = _gaps(opened)
    if as_json:
        found |= {**gaps, "faulty": list(map(asdict, faulty))}
        print(json.dumps(found | ({"problems": problems} if check or problems else {}), indent=2))
    elif problems and not opened.records():
        print(*problems, sep="\n")
    else:
        for heading, rows in found.items():
            _print_section(heading, rows)
        for heading, rows in gaps.items():
            _print_gaps(heading, rows)
        for line in display.faulty(faulty):
            print(line)
        if check:
            print(
                *problems or [f"All {len(opened.records())} files match their records."], sep="\n"
            )
    if problems:
        raise typer.Exit(1)


def _sections(index: StaticIndex, requests: Path | None) -> dict[str, list[dict[str, Any]]]:
    found: dict[str, list[dict[str, Any]]] = {"published": [], "yanked": [], "not verified": []}
    for record in index.records().values():
        if record.binary:
            row: dict[str, Any] = {"cell": record.binary.axes, "revision": record.binary.revision}
            if record.binary.target.torch_version:
                row["torch_version"] = record.binary.target.torch_version
            kind = "published" if record.yanked is None else "yanked"
            found[kind if record.is_offered else "not verified"].append(
                row | {"wheel": record.filename, "reason": record.yanked}
            )
    found["failed on a GPU"] = [
        {"cell": record.binary.axes, "revision": record.binary.revision, "wheel": record.filename}
        | {"error": f"{', '.join(run.failed)} on {run.gpu}"}
        for record in index.records().values()
        for run in record.gpu_runs
        if record.binary and run.failed
    ]
    held = {(*row["cell"].values(), row["revision"]) for row in found["published"]}
    failures = outcomes.failures(index.store)
    found["failed"] = [asdict(o) for o in failures if (*o.cell.values(), o.revision) not in held]
    if requests:
        cells = {key[:-1] for key in held}
        every = Requests(requests).every()
        found["requested"] = [asdict(one) for one in every if tuple(one.cell.values()) not in cells]
    return found


def _gaps(index: StaticIndex) -> dict[str, list[dict[str, Any]]]:
    """Of the wheels that installers take. A later revision may have mended an earlier one's."""
    found: dict[str, list[dict[str, Any]]] = {"left out": [], "unknown builders": []}
    for record, binary in taken_portable(index.records().values()):
        coverage = Coverage.of(binary)
        wheel = {"arch": binary.target.arch, "revision": binary.revision, "wheel": record.filename}
        found["left out"] += [asdict(gap) | wheel for gap in coverage.left_out]
        found["unknown builders"] += [asdict(gap) | wheel for gap in coverage.unknown]
    return found


def _print_gaps(heading: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        print(f"{heading}: {len(rows)}")
    for row in rows:
        where = f"DeepSpeed {', '.join(row['releases'])}, {row['arch']}"
        print(printable_text(f"  {row['op']}, of {where}: revision {row['revision']}"))
        _print_details(row)


def _print_section(heading: str, rows: list[dict[str, Any]]) -> None:
    print(f"{heading}: {len(rows)}")
    shown = rows[:_MOST_ROWS] if heading == "published" else rows
    for row in shown:
        detail = f"revision {row['revision']}" if "revision" in row else f"{row['count']} times"
        print(f"  {_name_cell(row)}: {detail}")
        _print_details(row)
    if len(shown) < len(rows):
        print(f"  and {len(rows) - len(shown)} more, which --json lists")


def _name_cell(row: dict[str, Any]) -> str:
    cell = row["cell"] | {"torch": row.get("torch_version") or row["cell"].get("torch")}
    if cell["torch"] != ANY:
        return ", ".join(f"{axis} {value}" for axis, value in cell.items())
    first, *others = sorted(cell["deepspeed"].split(","), key=numbers)
    many = others and f"{len(others) + 1} releases of DeepSpeed from {first} to {others[-1]}"
    return f"portable, for {many or f'DeepSpeed {first}'}, {cell['arch']}"


def _print_details(row: dict[str, Any]) -> None:
    for key in filter(row.get, ("reason", "cause", "error", "ended", "log")):
        lines = map(printable_text, f"{key}: {row[key]}".split("\n"))
        print(textwrap.indent("\n".join(lines), " " * 4))


def scan(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...")],
    index: Annotated[
        str | None,
        typer.Option(
            metavar="INDEX", help="Say which stacks have no wheel there: DIR, s3:// or URL."
        ),
    ] = None,
) -> None:
    """Print a matrix for what some projects and environments use."""
    offered = backlog.offered_stacks(index) if index is not None else None
    data = recipes.load()
    found = scanning.survey(paths, data)
    stacks, unclear = found.stacks, found.unclear
    for release, places in found.portable.items():
        for place in places:
            display.say(printable_text(f"the portable wheel serves: {place} (DeepSpeed {release})"))
    lacking = [axes for axes in stacks if offered is not None and axes not in offered]
    releases = backlog.portable_releases(index) if index is not None and found.portable else {}
    if stacks or found.portable:
        print(scanning.matrix_text(stacks, scanning.portable_entry(found, data)))
    for axes in lacking:
        cell = ", ".join(f"{axis} {value}" for axis, value in zip(AXES, axes, strict=True))
        is_served = axes[0] in found.portable and axes[0] in releases.get(axes[-1], ())
        display.say(f"{'only the portable wheel' if is_served else 'no wheel'}: {cell}")
    if index is not None:
        for arch in found.archs if found.only_portable else ():
            if missing := [one for one in found.portable if one not in releases.get(arch, ())]:
                display.say(f"no portable wheel: DeepSpeed {', '.join(missing)}, {arch}")
        display.say(f"{printable(index)} has {len(stacks) - len(lacking)} of {len(stacks)} stacks.")
    for problem in found.only_portable:
        display.say(f"no exact cell: {problem}")
    for problem in unclear:
        display.say(f"left out: {problem}")
    if not (stacks or found.portable or unclear):
        display.say("Found no environment or dependency file that has DeepSpeed.")
    if unclear or not (stacks or found.portable):
        raise typer.Exit(1)
