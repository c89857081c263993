"""Which of the installed wheels serves each op: the exact one where it can, else the portable."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..spec.environment import DeepSpeed
from ..spec.manifest import Op
from . import mode, sources
from .installed import InstalledWheel

_CALL_PIN_MEMORY = {"async_io", "gds"}
"""They pass C++ tensors to pin_memory's library, so all three must come from one build."""
_FAMILY = {*_CALL_PIN_MEMORY, "pin_memory"}


def share_out(
    exact: InstalledWheel | None, portable: InstalledWheel | None, deepspeed: DeepSpeed | None
) -> list[InstalledWheel]:
    """Return the wheels, the exact one first, each with only the ops that it serves."""
    if portable is None:
        return [exact] if exact else []
    sha256 = functools.cache(sources.sha256_of)  # An op's versions have the same paths.

    def is_unchanged(wheel: InstalledWheel, op: Op) -> bool:
        return not sources.changed_file(op, wheel.manifest.target, deepspeed, sha256)

    offered = only(portable, functools.partial(is_unchanged, portable))
    if "pin_memory" in _names(offered) and _may_have_its_own_callers(deepspeed):
        offered = only(offered, lambda op: op.name not in _FAMILY)
    if exact is None:
        return [offered]
    builders = {op.builder for op in offered.manifest.ops}
    # An op that neither can serve stays with the exact wheel, which then says why.
    still_fits = functools.partial(is_unchanged, exact)
    exact = only(exact, lambda op: op.builder not in builders or still_fits(op))
    exact = _without_ops_for_other_gpus(exact, offered)
    if _names(exact) & _CALL_PIN_MEMORY:
        offered = only(offered, lambda op: op.name not in _FAMILY)
    elif _names(offered) & _CALL_PIN_MEMORY:
        exact = only(exact, lambda op: op.name != "pin_memory")
    taken = {op.builder for op in exact.manifest.ops}
    return [exact, only(offered, lambda op: op.builder not in taken)]


def _without_ops_for_other_gpus(exact: InstalledWheel, portable: InstalledWheel) -> InstalledWheel:
    """Leave an op to the portable wheel if that has code for more of the GPUs here."""
    others = {op.builder: op.gpu_arch for op in portable.manifest.ops if op.gpu_arch}
    if not any(op.gpu_arch and op.builder in others for op in exact.manifest.ops):
        return exact
    from . import gpu  # Only here, as every job pays for what this module imports.

    gpus = gpu.candidates()

    def reached(wheel: InstalledWheel, gpu_arch: list[str]) -> set[gpu.Gpu]:
        return {one for one in gpus if gpu.can_run(gpu_arch, one, wheel.manifest.target.cuda)}

    def reaches_fewer(op: Op) -> bool:
        return reached(exact, op.gpu_arch) < reached(portable, others.get(op.builder, []))

    return only(exact, lambda op: not (op.gpu_arch and reaches_fewer(op)))


def with_a_builder(wheel: InstalledWheel, deepspeed: DeepSpeed | None) -> InstalledWheel:
    """Leave out the portable ops that no builder of this DeepSpeed will ask for.

    A release may move a builder and keep the op's sources, as 0.19.8 does with cpu_adam's.
    """
    if not (wheel.manifest.target.is_portable and deepspeed and deepspeed.folder):
        return wheel
    builders = deepspeed.folder / "ops/op_builder"
    return only(
        wheel, lambda op: builders.joinpath(*op.builder.split(".")[:-1]).with_suffix(".py").exists()
    )


def nearest_change(portable: InstalledWheel, builder: str, deepspeed: DeepSpeed) -> Path | None:
    """Return a file in which an op differs from the wheel's most similar version of it."""
    folder, sha256 = deepspeed.folder, functools.cache(sources.sha256_of)
    versions = [op for op in portable.manifest.ops if op.builder == builder]
    if not (folder and versions):
        return None
    nearest = min(
        versions, key=lambda op: sum(sha256(folder / n) != one for n, one in op.sources.items())
    )
    return sources.changed_file(nearest, portable.manifest.target, deepspeed)


def _may_have_its_own_callers(deepspeed: DeepSpeed | None) -> bool:
    """Whether DeepSpeed may compile gds against torch's own types, or did at its install."""
    folder = deepspeed and deepspeed.folder
    return mode() == "fallback" or bool(folder and any(folder.glob("ops/gds/*.so")))


def only(wheel: InstalledWheel, keeps: Callable[[Op], bool]) -> InstalledWheel:
    ops = list(filter(keeps, wheel.manifest.ops))
    return replace(wheel, manifest=replace(wheel.manifest, ops=ops))


def _names(wheel: InstalledWheel) -> set[str]:
    return {op.name for op in wheel.manifest.ops}
