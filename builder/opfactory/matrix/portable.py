"""Joins a matrix's combinations with ``python: any`` and ``torch: any`` into portable cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..cell import Cell, Release, Releases, host_arch
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import ANY, PERSONAL, numbers
from ..recipes import Recipes, matches
from ..recipes.yamlfile import Place
from . import gpus, spelling
from .combinations import Combination

NOT_PORTABLE = "only exact wheels have it"
_NEEDS_TOOLKIT = "it is for GPUs, and this wheel was built with `cuda: cpu`"


def why_not(axes: dict[str, Any], recipes: Recipes) -> str:
    """Say why a combination that has an ``any`` is no part of a portable cell."""
    origin, releases = axes["deepspeed"], recipes.portable.deepspeed
    if (axes["python"], axes["torch"]) != (ANY, ANY):
        return "`python: any` and `torch: any` go only with each other"
    toolkit = recipes.toolchain.cuda.get(axes["cuda"])
    if axes["cuda"] != CPU and not (toolkit and toolkit.nvcc):
        return (
            "a portable cell's `cuda` names the toolkit that compiles it, such as "
            f"{recipes.portable.cuda}, or is `cpu`"
        )
    if not (isinstance(origin, Release) and matches(origin.version, releases)):
        return f"a portable wheel is built from DeepSpeed's releases {releases}, and not {origin}"
    if axes["arch"] not in recipes.toolchain.machines:
        return f"there is no toolchain for {axes['arch']}"
    return ""


def cells(combinations: Sequence[Combination], place: Place, recipes: Recipes) -> list[Cell]:
    """Return one for each machine type."""
    machines: dict[str, list[Combination]] = {}
    for combination in combinations:
        machines.setdefault(combination.axes["arch"], []).append(combination)
    for arch, parts in machines.items():
        for key in ("cuda", "gpu_arch", "ops", "revision"):
            if len({repr((one.axes | one.settings)[key]) for one in parts}) > 1:
                raise place.error(
                    f"all releases with `torch: any` go into one wheel for {arch}, but they differ "
                    f"in `{key}`. Give them the same."
                )
    try:
        return [_cell(parts, recipes) for parts in machines.values()]
    except ValueError as error:
        raise place.error(f"{error}. Change `cuda` or `gpu_arch`.") from None


def lone_cell(
    release: str, gpu_arch: Sequence[str], ops: Sequence[str], for_gpu: bool, recipes: Recipes
) -> Cell | None:
    """Make the cell for one environment. There is none if one of its ops needs an exact wheel."""
    axes = {"deepspeed": Release(release), "python": ANY, "torch": ANY, "arch": host_arch()}
    axes["cuda"] = recipes.portable.cuda if for_gpu else CPU
    if why_not(axes, recipes):
        return None
    try:
        settings = spelling.settings(gpu_arch or ["auto"], ops, PERSONAL, recipes)
        cell = _cell([Combination(axes, settings)], recipes)
    except ValueError:
        return None
    offered = ops_of(release, cell.ops, recipes, cell.cuda)
    usable = {*offered.get("cpu", ()), *(offered.get("cuda", ()) if for_gpu else ())}
    if NOT_PORTABLE in dict(cell.omitted).values() or not usable.issuperset(cell.named_ops):
        return None
    needs_toolkit = offered != ops_of(release, cell.ops, recipes)
    return cell if needs_toolkit else replace(cell, cuda=CPU, gpu_arch=())


def ops_of(
    release: str, ops: Sequence[str], recipes: Recipes, cuda: str = CPU
) -> dict[str, tuple[str, ...]]:
    """Return those of ``ops`` that a portable wheel takes from a release, by accelerator."""

    def is_offered(name: str, accelerator: str) -> bool:
        releases = getattr(recipes.ops.ops[name], accelerator)
        return releases is not None and matches(release, releases)

    found = {
        accelerator: tuple(name for name in ops if name in names and is_offered(name, accelerator))
        for accelerator, names in _offered(recipes, cuda).items()
    }
    return {accelerator: names for accelerator, names in found.items() if names}


def _offered(recipes: Recipes, cuda: str) -> dict[str, list[str]]:
    recipe = recipes.portable
    on_gpu = [] if cuda == CPU else recipe.gpu_ops
    return {"cpu": recipe.ops["cpu"], "cuda": [*recipe.ops["cuda"], *on_gpu]}


def _every_gpu(cuda: str, recipes: Recipes) -> list[str]:
    """Machine code also runs on the later GPUs of its major version."""
    lowest: dict[int, str] = {}
    for name in sorted(recipes.toolchain.cuda[cuda].gpu_arch, key=numbers):
        if numbers(name) >= numbers(recipes.portable.oldest_gpu):
            lowest.setdefault(numbers(name)[0], name)
    return list(lowest.values())


def _cell(parts: list[Combination], recipes: Recipes) -> Cell:
    """Raises ValueError if its toolkit can compile for none of its GPUs."""
    axes, settings = parts[0].axes, parts[0].settings
    releases = sorted({part.axes["deepspeed"].version for part in parts}, key=numbers)
    named = {name for name in settings["ops"] if name not in recipes.op_sets}
    wanted = named | {name for word in settings["ops"] for name in recipes.op_sets.get(word, [])}
    # The fixes are read for the torch that the builders run on.
    built_on = axes | {"torch": recipes.portable.torch}
    needs = {n for op in wanted for one in releases for n in recipes.fix(op, one, built_on).needs}
    wanted |= needs
    offers = [ops_of(release, sorted(wanted), recipes, axes["cuda"]) for release in releases]
    ops = {name for offer in offers for names in offer.values() for name in names}
    reasons = dict.fromkeys(recipes.portable.gpu_ops, _NEEDS_TOOLKIT)
    for names in _offered(recipes, axes["cuda"]).values():
        reasons |= dict.fromkeys(names, "none of these releases has it")
    gpu_arch: tuple[str, ...] = ()
    if axes["cuda"] != CPU:
        every = _every_gpu(axes["cuda"], recipes)
        gpu_arch = gpus.select(settings["gpu_arch"], every, axes["cuda"], recipes)[0]
    return Cell(
        deepspeed=Releases(tuple(releases)),
        python=ANY,
        torch=ANY,
        cuda=axes["cuda"],
        arch=axes["arch"],
        gpu_arch=gpu_arch,
        ops=tuple(sorted(ops)),
        named_ops=tuple(sorted(named)),
        omitted=tuple((name, reasons.get(name, NOT_PORTABLE)) for name in sorted(wanted - ops)),
        revision=settings["revision"],
    )
