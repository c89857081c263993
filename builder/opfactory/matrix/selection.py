"""Narrows a plan by ``--only KEY=VALUE``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..cell import AXES, PlannedCell
from ..ds_prebuilt_ops.spec.names import ANY
from ..errors import InputError, suggest
from ..recipes import Recipes
from . import spelling
from .expand import Plan
from .filters import Rows, positions


def select(plan: Plan, only: Sequence[str], recipes: Recipes) -> Plan:
    """Keep the cells that have, for each key, one of its values. Selecting none is an error."""
    wanted: dict[str, list[Any]] = {}
    for option in only:
        axis, values = _parse(option, plan.cells, recipes)
        wanted.setdefault(axis, []).extend(values)

    def kept(rows: list[dict[str, str]]) -> list[int]:
        return positions(Rows(rows, recipes).matching(wanted))

    cells = [plan.cells[at] for at in kept([cell.axes for cell in plan.cells])]
    noted = [{axis: str(value) for axis, value in note.axes.items()} for note in plan.notes]
    notes = [plan.notes[at] for at in kept(noted)]
    for cell in filter(plan.refusals.__contains__, cells):
        raise InputError(plan.refusals[cell])
    if cells:
        return Plan(cells, notes)

    lines = list(dict.fromkeys(note.text for note in notes))
    if plan.cells:
        for axis in wanted:
            have = dict.fromkeys(cell.axes[axis] for cell in plan.cells)
            lines.append(f"the matrix's cells have {axis} {', '.join(have)}")
    reasons = "".join(f"\n  - {line}" for line in lines or ["`exclude` removes every combination"])
    fix = "Change --only, or add the cell to the matrix." if only else "Change the matrix."
    raise InputError(f"the matrix selects no cell:{reasons}\n{fix}")


def select_rows(rows: list[dict[str, str]], only: Sequence[str], recipes: Recipes) -> list[int]:
    """Return the positions of the rows that match. They have the axes, and ``revision``."""
    wanted: dict[str, list[Any]] = {}
    for option in only:
        key, _, text = (part.strip() for part in option.partition("="))
        is_revision = key.lower() == "revision"
        axis, values = ("revision", text.split(",")) if is_revision else _parse(option, [], recipes)
        wanted.setdefault(axis, []).extend(values)
    found = Rows(rows, recipes)
    chosen, portable = found.matching(wanted), found.matching({"python": [ANY]})
    # A portable wheel serves other releases too, so one release alone does not select it.
    if "deepspeed" in wanted and not {"python", "torch"} & wanted.keys():
        chosen &= ~portable
    return positions(chosen)


def _parse(option: str, cells: list[PlannedCell], recipes: Recipes) -> tuple[str, list[Any]]:
    key, _, text = (part.strip() for part in option.partition("="))
    axis = key.lower()
    if not text:
        raise InputError(f"--only {option}: write it as KEY=VALUE, like --only python=3.11.")
    if axis not in AXES:
        raise InputError(f"--only {option}: unknown key {key!r}. {suggest(key, AXES)}")
    if axis == "deepspeed" and any(text == str(fork) for cell in cells for fork in cell.forks):
        return axis, [text]  # A fork, as `plan` prints it.
    try:
        return axis, [getattr(spelling, axis)(word, recipes) for word in spelling.words(axis, text)]
    except ValueError as error:
        raise InputError(f"--only {option}: {error}") from error
