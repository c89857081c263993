"""Turns a matrix's combinations into cells. Here a cell becomes exact or portable."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..cell import PlannedCell
from ..ds_prebuilt_ops.spec.names import ANY
from ..recipes import Recipes
from . import exact, portable
from .combinations import combine
from .contents import NoCellError
from .reader import Matrix


@dataclass(frozen=True)
class Note:
    """Why a combination gives no cell, or a smaller one than was asked for."""

    axes: dict[str, Any]
    text: str


@dataclass(frozen=True)
class Plan:
    cells: list[PlannedCell]
    notes: list[Note]
    refusals: dict[PlannedCell, str] = field(default_factory=dict)
    """Why some of the cells cannot be built. Selecting one of them is an error."""


def expand(matrix: Matrix, recipes: Recipes) -> Plan:
    plan, of_portable = Plan([], []), []
    for combination in combine(matrix, recipes):
        axes = combination.axes
        try:
            if ANY in (axes["python"], axes["torch"]):
                portable.check(axes, recipes)
                of_portable.append(combination)
                continue
            cell, remarks = exact.cell(axes, combination.settings, recipes)
        except NoCellError as reason:
            if place := combination.included_at:
                raise place.error(f"{reason}. Change or remove this entry.") from None
            plan.notes.append(Note(axes, f"dropped: {reason}"))
            continue
        plan.cells.append(cell)
        plan.notes.extend(Note(axes, remark) for remark in remarks)
        if refusal := exact.refusal(cell, recipes):
            plan.refusals[cell] = (
                f"{matrix.place.source}: `ops` names {refusal}. Name a set such as `training`, "
                "or give these cells other `ops` with `include`."
            )
    for joined, refused in portable.cells(of_portable, matrix.place, recipes):
        plan.cells.append(joined)
        for name, why in refused.items():
            plan.refusals[joined] = (
                f"{matrix.place.source}: `ops` asks a portable wheel for {name}, but {why}. "
                "Name a set such as `training`, or give it a cell with a real Python and torch."
            )
    return plan
