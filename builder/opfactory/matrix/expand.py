"""Turns a matrix's combinations into cells, by what the recipes say goes together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..cell import PYPI, Cell, Installed, Release, Request
from ..ds_prebuilt_ops.spec.flavour import CPU, Flavour
from ..ds_prebuilt_ops.spec.names import ANY, numbers
from ..errors import FactoryError, InputError
from ..recipes import Fix, Recipes, matches
from . import gpus, portable, spelling
from .combinations import Combination, combine
from .filters import pypi_flavour
from .reader import Matrix


@dataclass(frozen=True)
class Note:
    """Why a combination gives no cell, or a smaller one than was asked for."""

    axes: dict[str, Any]
    text: str


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    notes: list[Note]
    refusals: dict[Cell, str] = field(default_factory=dict)
    """Why some of the cells cannot be built. Selecting one of them is an error."""


class _NoCellError(Exception):
    pass


def expand(matrix: Matrix, recipes: Recipes) -> Plan:
    cells, notes, refusals = [], [], {}
    of_portable = []
    for combination in combine(matrix, recipes):
        try:
            if ANY in (combination.axes["python"], combination.axes["torch"]):
                if why_not := portable.why_not(combination.axes, recipes):
                    raise _NoCellError(why_not)
                of_portable.append(combination)
                continue
            cell, remarks = _cell(combination, recipes)
        except _NoCellError as reason:
            if combination.included_at:
                raise combination.included_at.error(
                    f"{reason}. Change or remove this entry."
                ) from None
            notes.append(Note(combination.axes, f"dropped: {reason}"))
        else:
            cells.append(cell)
            notes += [Note(combination.axes, remark) for remark in remarks]
            if refusal := _refusal(cell, recipes):
                refusals[cell] = (
                    f"{matrix.place.source}: `ops` names {refusal}. Name a set such as `training`, "
                    "or give these cells other `ops` with `include`."
                )
    for cell in portable.cells(of_portable, matrix.place, recipes):
        cells.append(cell)
        for name, why in cell.omitted:
            if name in cell.named_ops or not cell.ops:
                refusals[cell] = (
                    f"{matrix.place.source}: `ops` asks a portable wheel for {name}, but {why}. "
                    "Name a set such as `training`, or give it a cell with a real Python and torch."
                )
    return Plan(cells, notes, refusals)


def settle(cell: Cell, recipes: Recipes) -> Cell:
    """Complete a pending cell, now that the recipes know its torch."""
    assert cell.pending
    axes = {axis: getattr(cell, axis) for axis in cell.axes}
    if cell.cuda == PYPI:
        axes["cuda"] = pypi_flavour(axes, recipes)
    try:
        return _cell(Combination(axes, vars(cell.pending) | {"revision": cell.revision}), recipes)[
            0
        ]
    except _NoCellError as reason:
        raise FactoryError(f"{reason}. Leave this cell out with `exclude`.") from None


def lone_cell(
    axes: dict[str, Any],
    gpu_arch: Sequence[str],
    ops: Sequence[str],
    revision: int,
    recipes: Recipes,
) -> Cell:
    """Make a cell for a stack that exists, whether or not the recipes know its torch."""
    release = recipes.torch_releases.get(axes["torch"])
    torchs = release.flavours(axes["arch"]).cuda.get(axes["cuda"], []) if release else []
    try:
        settings = spelling.settings(gpu_arch, ops, revision, recipes)
        return _fill(axes, settings, torchs, recipes)[0]
    except (ValueError, _NoCellError) as error:
        raise InputError(f"cannot build for this environment: {error}") from error


def _cell(combination: Combination, recipes: Recipes) -> tuple[Cell, list[str]]:
    axes = combination.axes
    torch, cuda, arch = axes["torch"], axes["cuda"], axes["arch"]
    if arch not in recipes.toolchain.machines:
        raise _NoCellError(f"there is no toolchain for {arch}")
    origin, python = axes["deepspeed"], axes["python"]
    for limit in recipes.deepspeed.python_limits if isinstance(origin, Release) else ():
        if matches(origin.version, limit.deepspeed) and not matches(python, limit.python):
            raise _NoCellError(f"DeepSpeed {origin} does not import on Python {python}")
    release = recipes.torch_releases.get(torch)
    if release is None:
        return _pending(axes, combination.settings, recipes)
    flavours = release.flavours(arch).cuda
    if cuda not in (CPU, *flavours):
        have = ", ".join([CPU, *flavours])
        raise _NoCellError(f"torch {torch} has no CUDA {cuda} release for {arch}; it has {have}")
    if axes["python"] not in release.python:
        have = ", ".join(release.python)
        raise _NoCellError(
            f"torch {torch} has no release for Python {axes['python']}; it has {have}"
        )
    return _fill(axes, combination.settings, flavours.get(cuda, []), recipes)


def _pending(
    axes: dict[str, Any], settings: dict[str, Any], recipes: Recipes
) -> tuple[Cell, list[str]]:
    """Plan a cell as if its torch were for the newest CUDA, and had every GPU architecture."""
    newest = max(recipes.toolchain.cuda, key=numbers)
    cuda = axes["cuda"] if axes["cuda"] in (CPU, *recipes.toolchain.cuda) else newest
    cell, _ = _fill(axes | {"cuda": cuda}, settings, recipes.gpu_architectures, recipes)
    request = Request(tuple(settings["gpu_arch"]), tuple(settings["ops"]))
    gpu_arch = request.gpu_arch if cell.gpu_arch else ()
    remark = (
        f"not known yet: the recipes lack torch {axes['torch']}, so `build` learns from its wheel "
        "whether it exists for each Python and flavour, and which GPU architectures it has"
    )
    return replace(cell, cuda=axes["cuda"], gpu_arch=gpu_arch, pending=request), [remark]


def check_named_ops(cell: Cell, recipes: Recipes) -> None:
    """Refuse a lone cell that is known to fail."""
    for name in cell.named_ops:
        if _is_described(cell, recipes) and name not in recipes.ops.ops:
            raise InputError(f"--ops: {spelling.unknown_op(name, recipes)}")
    if refusal := _refusal(cell, recipes):
        raise InputError(f"--ops names {refusal}. Leave it out.")


def _is_described(cell: Cell, recipes: Recipes) -> bool:
    """Only its own builders can tell what a fork, or a release newer than the recipes, has."""
    origin = cell.deepspeed
    return isinstance(origin, Release) and recipes.describe(origin.version)


def _refusal(cell: Cell, recipes: Recipes) -> str:
    version = cell.deepspeed.version if isinstance(cell.deepspeed, Release) else None
    for name in cell.named_ops if cell.cuda != PYPI else ():
        reason = recipes.fix(name, version, cell.axes).unavailable
        if _is_described(cell, recipes):
            reason = _why_omitted(name, version, cell.axes, recipes)
        if reason:
            return f"{name}, which cannot be built for {cell}: {reason}"
    return ""


def _fill(
    axes: dict[str, Any], settings: dict[str, Any], torchs_gpu_arch: list[str], recipes: Recipes
) -> tuple[Cell, list[str]]:
    cuda, origin = axes["cuda"], axes["deepspeed"]
    gpu_arch: tuple[str, ...] = ()
    remarks: list[str] = []
    if Flavour(cuda).is_cuda:
        try:
            gpu_arch, remarks = gpus.select(settings["gpu_arch"], torchs_gpu_arch, cuda, recipes)
        except ValueError as error:
            raise _NoCellError(error) from None
    version = origin.version if isinstance(origin, Release | Installed) else None
    named = {name for name in settings["ops"] if name not in recipes.op_sets}
    members = {name for word in settings["ops"] for name in recipes.op_sets.get(word, [])}
    members |= {need for name in named | members for need in recipes.fix(name, version, axes).needs}
    reasons = {name: _why_omitted(name, version, axes, recipes) for name in sorted(members - named)}
    for name in sorted(named | members) if gpu_arch else ():
        if reason := _needs_other_gpus(recipes.fix(name, version, axes), gpu_arch):
            if name in named:
                raise InputError(f"the matrix names {name}, but {reason}. Add one to `gpu_arch`.")
            reasons[name] = reasons[name] or reason
    ops = named | {name for name, reason in reasons.items() if not reason}
    if not ops:
        raise _NoCellError(f"DeepSpeed {origin} has none of these ops for {cuda}")
    cell = Cell(
        **axes,
        gpu_arch=gpu_arch,
        ops=tuple(sorted(ops)),
        named_ops=tuple(sorted(named)),
        omitted=tuple((name, reason) for name, reason in reasons.items() if reason),
        revision=settings["revision"],
        takes_unknown_ops="all" in settings["ops"],
    )
    return cell, remarks


def _needs_other_gpus(fix: Fix, gpu_arch: tuple[str, ...]) -> str:
    if fix.gpu_arch and not {arch.removesuffix("+PTX") for arch in gpu_arch} & set(fix.gpu_arch):
        return f"it works only on the GPU architectures {', '.join(fix.gpu_arch)}"
    if fix.gpu_generations and not gpus.by_generation(gpu_arch, fix.gpu_generations):
        return f"it works only on the GPU architectures from {fix.gpu_generations[0]} on"
    return ""


def _why_omitted(name: str, version: str | None, axes: dict[str, Any], recipes: Recipes) -> str:
    recipe = recipes.ops.ops.get(name)
    if recipe is not None:
        # For a fork of unknown version, its own builders decide when it is built.
        on_cuda, on_cpu = (
            releases is not None and (version is None or matches(version, releases))
            for releases in (recipe.cuda, recipe.cpu)
        )
        if not (on_cuda or on_cpu):
            return f"DeepSpeed {version} does not have it"
        if Flavour(axes["cuda"]).is_cpu and not on_cpu:
            return "DeepSpeed has it only for CUDA"
    return recipes.fix(name, version, axes).unavailable
