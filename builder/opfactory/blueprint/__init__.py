"""Resolves a cell into parts to compile, and environments to verify on.

This is the last stage that asks whether a cell is exact or portable.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .. import __version__, matrix
from ..cell import ExactCell, Forecast, PlannedCell, PortableCell
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..job import Job
from ..provision import torch
from . import exact, portable
from .values import Blueprint, Part, Question, Verification

__all__ = [
    "Blueprint",
    "Part",
    "Question",
    "Verification",
    "inputs_given",
    "resolve",
    "verification_of",
]


def resolve(job: Job, cell: PlannedCell) -> Blueprint:
    """Only a git fork, and a torch that the recipes lack, need the network for this."""
    if isinstance(cell, Forecast):
        job = replace(job, recipes=torch.learn(job, cell))
        cell = matrix.settle(cell, job.recipes)
    if isinstance(cell, PortableCell):
        made = portable.resolve(job.recipes, cell)
    else:
        assert isinstance(cell, ExactCell)
        made = exact.resolve(job, cell)
    how = {"factory": __version__} | ({"plain": True} if job.plain else {})
    return replace(made, inputs=made.inputs | how)


def verification_of(job: Job, manifest: Manifest) -> Verification:
    """Return that of a wheel which has been built, from releases of DeepSpeed and torch."""
    target = manifest.target
    if target.is_portable:
        return portable.verification(job.recipes, target, list(manifest.releases))
    return exact.verification(target)


def inputs_given(job: Job, blueprint: Blueprint, published: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs to compare with those of a published wheel.

    Factory 0.1.0 wrote no version there. It left ops with ``gpu_generations`` out of sets, and
    had no fix that names a ``gcc``. Its wheels stay up to date.
    """
    cell, recipes = blueprint.cell, blueprint.recipes
    if "factory" in published:
        return blueprint.inputs
    fixes = {op: recipes.fix(op, blueprint.target.deepspeed, cell.axes) for op in cell.ops}
    held = {*published.get("ops", ()), *cell.named_ops}
    ops = tuple(op for op, fix in fixes.items() if op in held or not fix.gpu_generations)
    if ops == cell.ops and not any(fix.gcc for fix in fixes.values()):
        return blueprint.inputs
    rows = [row.model_copy(update={"gcc": ""}) for row in recipes.fixes.fixes]
    recipes = replace(recipes, fixes=recipes.fixes.model_copy(update={"fixes": rows}))
    return resolve(replace(job, recipes=recipes), replace(cell, ops=ops)).inputs
