"""What decides a wheel's contents beyond its name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..cache import digest, file_sha256
from ..cell import Cell
from ..errors import FactoryError
from ..recipes import Recipes
from . import toolchain
from .deepspeed import Source, tree_sha256


def toolchain_specs(
    recipes: Recipes, cell: Cell, version: str, host: str | None = None
) -> dict[str, list[str]]:
    fixes = {name: recipes.fix(name, version, cell.axes) for name in cell.ops}
    for name, fix in fixes.items():
        if fix.unavailable:
            raise FactoryError(f"{name} cannot be built: {fix.unavailable}. Leave it out of `ops`.")
    libraries = [spec for fix in fixes.values() for spec in fix.packages]
    wheels = sorted({spec for fix in fixes.values() for spec in fix.wheels})
    specs = toolchain.specs(recipes, cell.cuda, cell.arch, libraries, host)
    return specs | ({"wheels": wheels} if wheels else {})


def describe(recipes: Recipes, cell: Cell, version: str, fork: Source | None) -> dict[str, Any]:
    """Needs no network, so that a run with nothing to do needs none."""
    sets = recipes.toolchain.machines[cell.arch].instruction_sets
    fixes = {
        name: recipes.fix(name, version, cell.axes).model_dump(exclude_defaults=True)
        for name in cell.ops
    }
    native = filter(Path.is_file, recipes.native.rglob("*"))
    # As on the cell's own machine type, so that any machine can tell that a cell is up to date.
    specs = toolchain_specs(recipes, cell, version, cell.arch)
    applied = [
        {name: [found.flags, found.macro] for name, found in sets.items()},
        fixes,
        {str(path.relative_to(recipes.native)): file_sha256(path) for path in native},
    ]
    inputs = {
        "ops": list(cell.ops),
        "gpu_arch": list(cell.gpu_arch),
        "toolchain": [spec for role in specs.values() for spec in role],
        "recipes": digest(applied)[:12],
    }
    if fork:  # The wheel's name covers only the C++ that an install of it has.
        parts = ["accelerator", "csrc", "op_builder", "setup.py"]
        inputs["fork"] = tree_sha256(fork.tree, parts)[:12]
    return inputs
