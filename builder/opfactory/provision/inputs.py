"""What decides a wheel's contents beyond its name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..cache import digest, file_sha256
from ..cell import ExactCell, InstalledTorch
from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import FactoryError
from ..recipes import Recipes
from . import toolchain
from .deepspeed import Source, tree_sha256

_FOR_NVCC = "module_id.h"
_AS_RELEASED = {
    "driver_on_demand.h": "92c2fce5ffda1ce7526c238a906f36b57504ad7bf0df35ba1753161d753b2cbe",
    "lean/tensor_types.h": ("d031e9d4aa3cd6f63a345a0c8b850e4482d8659dbf15adfb38793a9f076c40e1"),
    "lean/torch/extension.h": ("7d965229271981c95ecbc88937cfde6da1278f4b0c743359f96cbcc6a690a6f4"),
    "lean-no-python/torch/extension.h": (
        "4257e3b1f2ae86b4f15a839dcb499ddbad0d21c9140d22bb193aa301ee2c4226"
    ),
    _FOR_NVCC: "94ff62ba35c92317c52ed01dd897c038227e87e80f569890a40fc8f281f5ac35",
}
"""The first release counted these for every cell. They stand in where a file does not reach a cell
or is gone, so that the cells which it published keep their inputs."""


def toolchain_specs(
    recipes: Recipes, cell: ExactCell, version: str, host: str | None = None
) -> dict[str, list[str]]:
    fixes = {name: recipes.fix(name, version, cell.axes) for name in cell.ops}
    for name, fix in fixes.items():
        if fix.unavailable:
            raise FactoryError(f"{name} cannot be built: {fix.unavailable}. Leave it out of `ops`.")
    libraries = [spec for fix in fixes.values() for spec in fix.packages]
    wheels = sorted({spec for fix in fixes.values() for spec in fix.wheels})
    gcc = min((fix.gcc for fix in fixes.values() if fix.gcc), key=numbers, default="")
    specs = toolchain.specs(recipes, cell.cuda, cell.arch, libraries, host, gcc)
    return specs | ({"wheels": wheels} if wheels else {})


def describe(
    recipes: Recipes, cell: ExactCell, version: str, fork: Source | None
) -> dict[str, Any]:
    """Needs no network, so that a run with nothing to do needs none."""
    sets = recipes.toolchain.machines[cell.arch].instruction_sets
    fixes = {
        name: recipes.fix(name, version, cell.axes).model_dump(
            exclude_defaults=True,
            # These only let a builder do what the cell asks.
            exclude={"gpu_companions", "newest_gpu", "overrule"},
        )
        for name in cell.ops
    }
    # As on the cell's own machine type, so that any machine can tell that a cell is up to date.
    specs = toolchain_specs(recipes, cell, version, cell.arch)
    applied = [
        {name: [found.flags, found.macro] for name, found in sets.items()},
        fixes,
        _native_files(recipes, cell, str(fixes)),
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
    origin = cell.torch_origin
    if isinstance(origin, InstalledTorch) and origin.is_private:
        inputs["torch"] = origin.environment.torch_sha256[:12]
    return inputs


def _native_files(recipes: Recipes, cell: ExactCell, own_fixes: str) -> dict[str, str]:
    """Hash the files in recipes/native that can reach the cell."""
    hashes = dict(_AS_RELEASED)
    for path in filter(Path.is_file, recipes.native.rglob("*")):
        name = str(path.relative_to(recipes.native))
        # A file that no fix names may be included by any other.
        is_named = any(name in flag for fix in recipes.fixes.fixes for flag in fix.add_flags)
        if cell.flavour.is_cuda if name == _FOR_NVCC else name in own_fixes or not is_named:
            hashes[name] = file_sha256(path)
    return hashes
