"""Joins a matrix's combinations with ``python: any`` and ``torch: any`` into portable cells."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..cell import PortableCell, Release, Releases, host_arch
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import ANY, PERSONAL, numbers
from ..recipes import Fix, Recipes, matches
from ..recipes.tables import ACCELERATORS
from ..recipes.yamlfile import Place
from . import contents, spelling
from .combinations import Combination
from .contents import NoCellError


def check(axes: dict[str, Any], recipes: Recipes) -> None:
    """Raise NoCellError if a combination that has an ``any`` is no part of a portable cell."""
    origin, releases = axes["deepspeed"], recipes.portable.deepspeed
    if (axes["python"], axes["torch"]) != (ANY, ANY):
        raise NoCellError("`python: any` and `torch: any` go only with each other")
    toolkit = recipes.toolchain.cuda.get(axes["cuda"])
    if axes["cuda"] != CPU and not (toolkit and toolkit.nvcc):
        raise NoCellError(
            "a portable cell's `cuda` names the toolkit that compiles it, such as "
            f"{recipes.portable.cuda}, or is `cpu`"
        )
    if isinstance(origin, Release) and not matches(origin.version, releases):
        raise NoCellError(
            f"a portable wheel is built from DeepSpeed's releases {releases}, and not {origin}"
        )
    if axes["arch"] not in recipes.toolchain.machines:
        raise NoCellError(f"there is no toolchain for {axes['arch']}")


def cells(
    combinations: Sequence[Combination], place: Place, recipes: Recipes
) -> list[tuple[PortableCell, dict[str, str]]]:
    """Return one for each machine type, and why it cannot have any op that it names."""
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
    except NoCellError as error:
        raise place.error(
            f"there can be no portable wheel: {error}. Change `cuda`, `gpu_arch` or `ops`."
        ) from None


def lone_cell(
    release: str, gpu_arch: Sequence[str], ops: Sequence[str], for_gpu: bool, recipes: Recipes
) -> PortableCell | None:
    """Make the cell for one environment, of those ops that a portable wheel can have."""
    axes = {"deepspeed": Release(release), "python": ANY, "torch": ANY, "arch": host_arch()}
    try:
        settings = spelling.settings(gpu_arch or ["auto"], ops, PERSONAL, recipes)
        wanted = recipes.ops_named_by(settings["ops"])
        for_cuda = ops_of(release, wanted, recipes, for_gpu).get("cuda", ()) if for_gpu else ()
        has_gpu_op = any(recipes.ops.ops[name].has_device_code(release) for name in for_cuda)
        axes["cuda"] = recipes.portable.cuda if has_gpu_op else CPU
        check(axes, recipes)
        refused = _cell([Combination(axes, settings)], recipes)[1]
        settings["ops"] = [word for word in settings["ops"] if word not in refused]
        return _cell([Combination(axes, settings)], recipes)[0]
    except (ValueError, NoCellError):
        return None


def ops_of(
    release: str, ops: Iterable[str], recipes: Recipes, has_toolkit: bool = False
) -> dict[str, tuple[str, ...]]:
    """Return those of ``ops`` that a portable wheel takes from a release, by accelerator.

    Of a release that is newer than the recipes, each is asked for. Its builders say which it has.
    """
    found: dict[str, tuple[str, ...]] = {"cpu": (), "cuda": ()}
    for name in sorted(set(ops) & recipes.ops.ops.keys()):
        recipe = recipes.ops.ops[name]
        offering = recipe.accelerators(release) if recipes.knows_release(release) else ACCELERATORS
        for accelerator in offering if recipe.portable else ():
            if has_toolkit or (accelerator, recipe.portable) != ("cuda", "gpu"):
                found[accelerator] += (name,)
    return {accelerator: names for accelerator, names in found.items() if names}


def _cell(parts: list[Combination], recipes: Recipes) -> tuple[PortableCell, dict[str, str]]:
    axes, cuda = parts[0].axes, parts[0].axes["cuda"]
    origins = dict.fromkeys(part.axes["deepspeed"] for part in parts)
    versions = sorted((one.version for one in origins if isinstance(one, Release)), key=numbers)
    forks = tuple(one for one in origins if not isinstance(one, Release))
    # A fork's version is known only once it has been fetched.
    releases = [*versions, *([recipes.newest_release] if forks else [])]

    def fixes(name: str) -> list[Fix]:
        built_on = axes | {"torch": recipes.portable.torch}
        return [recipes.fix(name, release, built_on) for release in releases]

    def why_not(name: str, _: object) -> str:
        recipe = recipes.ops.ops.get(name)
        if not (recipe and recipe.portable):
            return "only exact wheels have it"
        reasons = [fix.unavailable for fix in fixes(name)]
        able = (release for release, why in zip(releases, reasons, strict=True) if not why)
        if any(ops_of(release, [name], recipes, cuda != CPU) for release in able):
            return ""
        if any(reasons):
            return next(filter(None, reasons))
        if any(map(recipe.accelerators, releases)):
            return "it is for GPUs, and this wheel was built with `cuda: cpu`"
        return "none of these releases has it"

    auto = _every_gpu(cuda, recipes) if cuda != CPU else []
    chosen = contents.choose(parts[0].settings, cuda, auto, fixes, why_not, recipes)
    joined: dict[str, Any] = axes | {"deepspeed": Releases(tuple(versions), forks)}
    return PortableCell(**joined, **chosen.fields), chosen.refusals


def _every_gpu(cuda: str, recipes: Recipes) -> list[str]:
    """Machine code also runs on the later GPUs of its major version."""
    lowest: dict[int, str] = {}
    for name in sorted(recipes.toolchain.cuda[cuda].gpu_arch, key=numbers):
        if numbers(name) >= numbers(recipes.portable.oldest_gpu):
            lowest.setdefault(numbers(name)[0], name)
    return list(lowest.values())
