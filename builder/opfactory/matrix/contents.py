"""Chooses the ops and the GPU architectures of a cell, of either kind."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..ds_prebuilt_ops.spec.flavour import Flavour
from ..recipes import Fix, Recipes
from . import gpus


class NoCellError(Exception):
    """Its text is the reason why a combination gives no cell."""


@dataclass(frozen=True)
class Contents:
    fields: dict[str, Any]
    """Those of a cell, but for its axes."""
    remarks: list[str]
    refusals: dict[str, str]
    """Why an op that is named cannot be had."""


def choose(
    settings: dict[str, Any],
    cuda: str,
    auto: Sequence[str],
    fixes: Callable[[str], Iterable[Fix]],
    why_not: Callable[[str, tuple[str, ...]], str],
    recipes: Recipes,
) -> Contents:
    """``auto`` is what that word of ``gpu_arch`` stands for.

    ``fixes`` gives an op's for each release, and ``why_not`` is asked of an op and the cell's GPUs.
    """
    gpu_arch: tuple[str, ...] = ()
    remarks: list[str] = []
    if Flavour(cuda).is_cuda:
        try:
            gpu_arch, remarks = gpus.select(settings["gpu_arch"], auto, cuda, recipes)
        except ValueError as error:
            raise NoCellError(error) from None
    named = {name for name in settings["ops"] if name not in recipes.op_sets}
    wanted = recipes.ops_named_by(settings["ops"])
    wanted |= {need for name in wanted for fix in fixes(name) for need in fix.needs}
    reasons = {name: why for name in sorted(wanted) if (why := why_not(name, gpu_arch))}
    omitted = {name: why for name, why in reasons.items() if name not in named}
    if wanted == omitted.keys():
        causes = "; ".join(dict.fromkeys(omitted.values()))
        raise NoCellError(f"it would have none of these ops: {causes}")
    fields = {
        "gpu_arch": gpu_arch,
        "ops": tuple(sorted(wanted - omitted.keys())),
        "named_ops": tuple(sorted(named)),
        "sets": tuple(sorted(set(settings["ops"]) - named)),
        "omitted": tuple(omitted.items()),
        "revision": settings["revision"],
    }
    return Contents(fields, remarks, {name: reasons[name] for name in reasons if name in named})
