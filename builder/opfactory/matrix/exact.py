"""Makes an exact cell of a combination, by what the recipes say goes together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..cell import AXES, PYPI, ExactCell, Forecast, PlannedCell, Release
from ..ds_prebuilt_ops.spec.flavour import CPU, Flavour
from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import FactoryError, InputError
from ..recipes import Fix, Recipes, matches
from . import contents, gpus, spelling
from .contents import Contents, NoCellError
from .filters import pypi_flavour


def cell(
    axes: dict[str, Any], settings: dict[str, Any], recipes: Recipes
) -> tuple[ExactCell | Forecast, list[str]]:
    """Return remarks for the plan too."""
    origin, python, torch, cuda, arch = (axes[axis] for axis in AXES)
    if arch not in recipes.toolchain.machines:
        raise NoCellError(f"there is no toolchain for {arch}")
    for limit in recipes.deepspeed.python_limits if isinstance(origin, Release) else ():
        if matches(origin.version, limit.deepspeed) and not matches(python, limit.python):
            raise NoCellError(f"DeepSpeed {origin} does not import on Python {python}")
    release = recipes.torch_releases.get(torch)
    if release is None:
        return _forecast(axes, settings, recipes)
    flavours = release.flavours(arch).cuda
    if cuda not in (CPU, *flavours):
        have = ", ".join([CPU, *flavours])
        raise NoCellError(f"torch {torch} has no CUDA {cuda} release for {arch}; it has {have}")
    if python not in release.python:
        have = ", ".join(release.python)
        raise NoCellError(f"torch {torch} has no release for Python {python}; it has {have}")
    return _cell(axes, settings, recipes)


def settle(forecast: Forecast, recipes: Recipes) -> ExactCell:
    """Make the cell, now that the recipes know its torch."""
    axes = {axis: getattr(forecast, axis) for axis in AXES}
    if forecast.cuda == PYPI:
        axes["cuda"] = pypi_flavour(axes, recipes)
    settings = {"gpu_arch": forecast.asked_gpu_arch, "ops": forecast.asked_ops}
    try:
        made = cell(axes, settings | {"revision": forecast.revision}, recipes)[0]
    except NoCellError as reason:
        raise FactoryError(f"{reason}. Leave this cell out with `exclude`.") from None
    assert isinstance(made, ExactCell)
    return made


def lone_cell(
    axes: dict[str, Any],
    gpu_arch: Sequence[str],
    ops: Sequence[str],
    revision: int,
    recipes: Recipes,
) -> ExactCell:
    """Make a cell for a stack that exists, whether or not the recipes know its torch."""
    try:
        return _cell(axes, spelling.settings(gpu_arch, ops, revision, recipes), recipes)[0]
    except (ValueError, NoCellError) as error:
        raise InputError(f"cannot build for this environment: {error}") from error


def check_named_ops(cell: ExactCell, recipes: Recipes) -> None:
    """Refuse a lone cell that is known to fail."""
    for name in cell.named_ops:
        if _is_described(cell, recipes) and name not in recipes.ops.ops:
            raise InputError(f"--ops: {spelling.unknown_op(name, recipes)}")
    if reason := refusal(cell, recipes):
        raise InputError(f"--ops names {reason}. Leave it out.")


def refusal(cell: PlannedCell, recipes: Recipes) -> str:
    version = next(iter(cell.releases), None)
    for name in cell.named_ops if cell.cuda != PYPI else ():
        reason = recipes.fix(name, version, cell.axes).unavailable
        if _is_described(cell, recipes):
            reason = why_omitted(name, version, cell.axes, recipes)
        if reason:
            return f"{name}, which cannot be built for {cell}: {reason}"
    return ""


def why_omitted(name: str, version: str | None, axes: dict[str, Any], recipes: Recipes) -> str:
    if recipe := recipes.ops.ops.get(name):
        # For a fork of unknown version, its own builders decide when it is built.
        accelerators = recipe.accelerators(version)
        if not accelerators:
            return f"DeepSpeed {version} does not have it"
        if Flavour(axes["cuda"]).is_cpu and "cpu" not in accelerators:
            return "DeepSpeed has it only for CUDA"
    return recipes.fix(name, version, axes).unavailable


def _cell(
    axes: dict[str, Any], settings: dict[str, Any], recipes: Recipes
) -> tuple[ExactCell, list[str]]:
    release = recipes.torch_releases.get(axes["torch"])
    torchs = release.flavours(axes["arch"]).cuda.get(axes["cuda"], []) if release else []
    chosen = _contents(axes, settings, torchs, recipes)
    made = ExactCell(**axes, **chosen.fields, takes_unknown_ops="all" in settings["ops"])
    return made, chosen.remarks


def _forecast(
    axes: dict[str, Any], settings: dict[str, Any], recipes: Recipes
) -> tuple[Forecast, list[str]]:
    """Plan a cell as if its torch were for the newest CUDA, and had every GPU architecture."""
    newest = max(recipes.toolchain.cuda, key=numbers)
    cuda = axes["cuda"] if axes["cuda"] in (CPU, *recipes.toolchain.cuda) else newest
    fields = _contents(axes | {"cuda": cuda}, settings, recipes.gpu_architectures, recipes).fields
    gpu_arch, ops = tuple(settings["gpu_arch"]), tuple(settings["ops"])
    fields["gpu_arch"] = gpu_arch if fields["gpu_arch"] else ()
    remark = (
        f"not known yet: the recipes lack torch {axes['torch']}, so `build` learns from its wheel "
        "whether it exists for each Python and flavour, and which GPU architectures it has"
    )
    return Forecast(**axes, **fields, asked_gpu_arch=gpu_arch, asked_ops=ops), [remark]


def _contents(
    axes: dict[str, Any], settings: dict[str, Any], auto: list[str], recipes: Recipes
) -> Contents:
    version = axes["deepspeed"].version if isinstance(axes["deepspeed"], Release) else None

    def fixes(name: str) -> list[Fix]:
        return [recipes.fix(name, version, axes)]

    def why_not(name: str, gpu_arch: tuple[str, ...]) -> str:
        reason = _needs_other_gpus(fixes(name)[0], gpu_arch) if gpu_arch else ""
        if reason and name in settings["ops"]:
            raise InputError(f"the matrix names {name}, but {reason}. Add one to `gpu_arch`.")
        return why_omitted(name, version, axes, recipes) or reason

    return contents.choose(settings, axes["cuda"], auto, fixes, why_not, recipes)


def _is_described(cell: PlannedCell, recipes: Recipes) -> bool:
    """Only its own builders can tell what a fork, or a release newer than the recipes, has."""
    return any(map(recipes.knows_release, cell.releases))


def _needs_other_gpus(fix: Fix, gpu_arch: tuple[str, ...]) -> str:
    if fix.gpu_arch and not {arch.removesuffix("+PTX") for arch in gpu_arch} & set(fix.gpu_arch):
        return f"it works only on the GPU architectures {', '.join(fix.gpu_arch)}"
    if fix.gpu_generations and not gpus.by_generation(gpu_arch, fix.gpu_generations):
        return f"it works only on the GPU architectures from {fix.gpu_generations[0]} on"
    return ""
