"""Resolves a cell, once, into all that decides its wheel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from . import __version__, matrix
from .cell import Cell, Installed, InstalledTorch, Release
from .ds_prebuilt_ops.spec.filenames import wheel_name
from .ds_prebuilt_ops.spec.fit import Target
from .ds_prebuilt_ops.spec.manifest import version_of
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

    @property
    def filename(self) -> str:
        return wheel_name(version_of(self.target, self.cell.revision), self.target)


def resolve(job: Job, cell: Cell) -> Blueprint:
    """Only a git fork, and a torch that the recipes lack, need the network for this."""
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


def _fork(job: Job, cell: Cell) -> Source | None:
    if isinstance(cell.deepspeed, Release):
        return None
    if isinstance(cell.deepspeed, Installed):
        if not isinstance(cell.torch_origin, InstalledTorch):
            raise FactoryError(f"{cell} names no environment. Pass that environment's stack too.")
        return existing.own_source(job, cell.torch_origin.environment)
    return deepspeed.fetch(job, cell.deepspeed)
