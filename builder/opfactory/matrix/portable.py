"""Joins a matrix's combinations with ``python: any`` and ``torch: any`` into portable cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..cell import Cell, Release, Releases
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import ANY, numbers
from ..recipes import Recipes, matches
from ..recipes.yamlfile import Place
from .combinations import Combination

NOT_PORTABLE = "only exact wheels have it"


def why_not(axes: dict[str, Any], recipes: Recipes) -> str:
    """Say why a combination that has an ``any`` is no part of a portable cell."""
    origin, releases = axes["deepspeed"], recipes.portable.deepspeed
    if (axes["python"], axes["torch"]) != (ANY, ANY):
        return "`python: any` and `torch: any` go only with each other"
    if axes["cuda"] != CPU:
        return "a portable wheel has no GPU ops, so it needs `cuda: cpu`"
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
    for arch, (first, *others) in machines.items():
        for key in ("ops", "revision"):
            if any(other.settings[key] != first.settings[key] for other in others):
                raise place.error(
                    f"all releases with `torch: any` go into one wheel for {arch}, but they differ "
                    f"in `{key}`. Give them the same."
                )
    return [_cell(parts, recipes) for parts in machines.values()]


def ops_of(release: str, ops: Sequence[str], recipes: Recipes) -> dict[str, tuple[str, ...]]:
    """Return those of ``ops`` that a portable wheel takes from a release, by accelerator."""

    def is_offered(name: str, accelerator: str) -> bool:
        releases = getattr(recipes.ops.ops[name], accelerator)
        return releases is not None and matches(release, releases)

    found = {
        accelerator: tuple(name for name in ops if name in names and is_offered(name, accelerator))
        for accelerator, names in recipes.portable.ops.items()
    }
    return {accelerator: names for accelerator, names in found.items() if names}


def _cell(parts: list[Combination], recipes: Recipes) -> Cell:
    axes, settings = parts[0].axes, parts[0].settings
    releases = sorted({part.axes["deepspeed"].version for part in parts}, key=numbers)
    named = {name for name in settings["ops"] if name not in recipes.op_sets}
    wanted = named | {name for word in settings["ops"] for name in recipes.op_sets.get(word, [])}
    # The fixes are read for the torch that the builders run on.
    built_on = axes | {"torch": recipes.portable.torch}
    needs = {n for op in wanted for one in releases for n in recipes.fix(op, one, built_on).needs}
    wanted |= needs
    offers = [ops_of(release, sorted(wanted), recipes) for release in releases]
    ops = {name for offer in offers for names in offer.values() for name in names}
    portable = {name for names in recipes.portable.ops.values() for name in names}
    return Cell(
        deepspeed=Releases(tuple(releases)),
        python=ANY,
        torch=ANY,
        cuda=axes["cuda"],
        arch=axes["arch"],
        gpu_arch=(),
        ops=tuple(sorted(ops)),
        named_ops=tuple(sorted(named)),
        omitted=tuple(
            (name, "none of these releases has it" if name in portable else NOT_PORTABLE)
            for name in sorted(wanted - ops)
        ),
        revision=settings["revision"],
    )
