"""Resolves a cell, once, into all that decides its wheel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from . import __version__, matrix
from .cache import digest
from .cell import Cell, DownloadedTorch, Installed, InstalledTorch, Release, Releases
from .ds_prebuilt_ops.spec.filenames import wheel_name
from .ds_prebuilt_ops.spec.fit import Target
from .ds_prebuilt_ops.spec.manifest import version_of
from .ds_prebuilt_ops.spec.names import ANY
from .errors import FactoryError
from .job import Job
from .provision import deepspeed, existing, inputs, torch
from .provision.deepspeed import Source
from .recipes import Recipes, Shortcut


@dataclass(frozen=True)
class Blueprint:
    cell: Cell
    """Never a pending one."""
    recipes: Recipes
    """They know the cell's torch."""
    fork: Source | None
    """DeepSpeed's source, unless it is a release, which is known by its number."""
    target: Target
    """Without what only the downloads tell, such as torch's commit."""
    inputs: dict[str, Any]
    shortcuts: dict[str, Shortcut]
    """By op."""
    parts: tuple[Blueprint, ...] = ()
    """For a portable cell, one for each release. Their cells name the stack that they build on."""

    @property
    def filename(self) -> str:
        return wheel_name(version_of(self.target, self.cell.revision), self.target)


def resolve(job: Job, cell: Cell) -> Blueprint:
    """Only a git fork, and a torch that the recipes lack, need the network for this."""
    if isinstance(cell.deepspeed, Releases):
        return _portable(job.recipes, cell, cell.deepspeed, job.plain)
    recipes, origin = job.recipes, cell.torch_origin
    private = None
    if isinstance(origin, InstalledTorch) and origin.is_private:
        private = origin.environment
    elif isinstance(origin, InstalledTorch):
        recipes = existing.recipes_for(recipes, origin.environment)
    elif cell.pending:
        recipes = torch.learn(job, cell)
        cell = matrix.settle(cell, recipes)

    fork = _fork(job, cell)
    version = fork.version if fork else str(cell.deepspeed)
    target = replace(
        cell.target(recipes.toolchain.glibc, version),
        torch_fingerprint=private.torch.fingerprint if private else None,
        torch_version=private.torch.version if private else None,
        deepspeed_fingerprint=fork.fingerprint if fork else None,
        deepspeed_builders=fork.builders if fork else None,
        deepspeed_is_release=fork is None,
    )
    described = inputs.describe(recipes, cell, version, fork) | {"factory": __version__}
    if job.plain:
        described["plain"] = True
    # Nobody has compared a fork, or a private torch, with and without shortcuts.
    ops = cell.ops if target.is_of_releases and not job.plain else ()
    shortcuts = {op: recipes.shortcut(op, version, cell.axes) for op in ops}
    return Blueprint(cell, recipes, fork, target, described, shortcuts)


def inputs_given(job: Job, blueprint: Blueprint, published: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs to compare with those of a published wheel.

    Factory 0.1.0 wrote no version there. It left ops with ``gpu_generations`` out of sets, and
    had no fix that names a ``gcc``. Its wheels stay up to date.
    """
    cell, recipes = blueprint.cell, blueprint.recipes
    if "factory" in published or blueprint.parts:
        return blueprint.inputs
    fixes = {op: recipes.fix(op, blueprint.target.deepspeed, cell.axes) for op in cell.ops}
    held = {*published.get("ops", ()), *cell.named_ops}
    ops = tuple(op for op, fix in fixes.items() if op in held or not fix.gpu_generations)
    if ops == cell.ops and not any(fix.gcc for fix in fixes.values()):
        return blueprint.inputs
    rows = [row.model_copy(update={"gcc": ""}) for row in recipes.fixes.fixes]
    recipes = replace(recipes, fixes=recipes.fixes.model_copy(update={"fixes": rows}))
    return resolve(replace(job, recipes=recipes), replace(cell, ops=ops)).inputs


def _portable(recipes: Recipes, cell: Cell, releases: Releases, plain: bool) -> Blueprint:
    recipe, target = recipes.portable, cell.target(recipes.toolchain.glibc, ANY)
    parts = []
    for version in releases.versions:
        offered = matrix.portable_ops_of(version, cell.ops, recipes, cell.cuda)
        ops = tuple(sorted({name for names in offered.values() for name in names}))
        # A part is the same in every revision, so that a later one can use it again.
        own = replace(cell, deepspeed=Release(version), ops=ops, named_ops=ops, revision=1)
        own = replace(own, python=recipe.python, torch=recipe.torch, omitted=())
        own = replace(own, torch_origin=DownloadedTorch())  # A user's own is only verified on.
        if ops:
            of_part = inputs.describe(recipes, own, version, None)
            of_part["recipes"] = digest([of_part["recipes"], offered])
            parts.append(Blueprint(own, recipes, None, target, of_part, {}))
    specs = {spec: None for part in parts for spec in part.inputs["toolchain"]}
    described = {
        "deepspeed": list(releases.versions),
        "ops": list(cell.ops),
        "gpu_arch": list(cell.gpu_arch),
        "toolchain": [*specs, recipe.nanobind],
        "torch_headers": recipe.torch,
        "recipes": digest([part.inputs["recipes"] for part in parts])[:12],
        "factory": __version__,
    } | ({"plain": True} if plain else {})
    return Blueprint(cell, recipes, None, target, described, {}, tuple(parts))


def _fork(job: Job, cell: Cell) -> Source | None:
    if isinstance(cell.deepspeed, Release | Releases):
        return None
    if isinstance(cell.deepspeed, Installed):
        if not isinstance(cell.torch_origin, InstalledTorch):
            raise FactoryError(f"{cell} names no environment. Pass that environment's stack too.")
        return existing.own_source(job, cell.torch_origin.environment)
    return deepspeed.fetch(job, cell.deepspeed)
