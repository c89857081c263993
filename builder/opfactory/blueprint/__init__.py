"""Resolves a cell into parts to compile, and environments to verify on.

This is the last stage that asks whether a cell is exact or portable.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .. import __version__, matrix
from ..cell import AUTO, ExactCell, Forecast, PlannedCell, PortableCell, Release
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

_EARLY_TRAINING = {
    *("async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "deepspeed_shm_comm", "fused_adam"),
    *("fused_lamb", "fused_lion", "pin_memory", "quantizer", "utils"),
}
_IN_EARLY_SETS = {
    "portable": _EARLY_TRAINING,
    "exact": _EARLY_TRAINING | {"spatial_inference", "transformer_inference"},
}
"""Up to factory 0.2, a wheel did not record its sets. One that lacks any of these had others."""


def resolve(job: Job, cell: PlannedCell) -> Blueprint:
    """Only a git fork, and a torch that the recipes lack, need the network for this.

    It knows no index, so `revision: auto` is the first.
    """
    if cell.revision == AUTO:
        cell = replace(cell, revision=1)
    if isinstance(cell, Forecast):
        job = replace(job, recipes=torch.learn(job, cell))
        cell = matrix.settle(cell, job.recipes)
    if isinstance(cell, PortableCell):
        made = portable.resolve(job, cell)
    else:
        assert isinstance(cell, ExactCell)
        made = exact.resolve(job, cell)
    how = {"factory": __version__, "sets": list(cell.sets)} | ({"plain": True} if job.plain else {})
    return replace(made, inputs=made.inputs | how)


def verification_of(job: Job, manifest: Manifest) -> Verification:
    """Return that of a wheel which has been built, from releases of DeepSpeed and torch."""
    target = manifest.target
    if target.is_portable:
        return portable.verification(job.recipes, target, list(map(Release, manifest.releases)))
    return exact.verification(target)


def inputs_given(job: Job, blueprint: Blueprint, published: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs to compare with those of a published wheel, under a fixed revision.

    They leave out the ops that the cell's sets have gained since. Factory 0.1.0, which wrote no
    version there, also had no fix that names a ``gcc``.
    """
    cell, recipes = blueprint.cell, blueprint.recipes
    gained = _gained_by_sets(blueprint, published)
    ops = tuple(op for op in cell.ops if op not in gained)
    if "factory" not in published and any(
        recipes.fix(op, blueprint.target.deepspeed, cell.axes).gcc for op in ops
    ):
        rows = [row.model_copy(update={"gcc": ""}) for row in recipes.fixes.fixes]
        recipes = replace(recipes, fixes=recipes.fixes.model_copy(update={"fixes": rows}))
    elif not (gained and ops):
        return blueprint.inputs
    return resolve(replace(job, recipes=recipes), replace(cell, ops=ops)).inputs


def _gained_by_sets(blueprint: Blueprint, published: dict[str, Any]) -> set[str]:
    """A set that the matrix did not name before has gained nothing: the matrix has changed."""
    cell = blueprint.cell
    lacking = set(cell.ops) - {*published.get("ops", cell.ops), *cell.named_ops}
    if "sets" in published:
        has_the_sets = set(cell.sets) <= set(published["sets"])
    else:
        has_the_sets = lacking.isdisjoint(_IN_EARLY_SETS[blueprint.target.kind])
    return lacking if cell.sets and has_the_sets else set()
