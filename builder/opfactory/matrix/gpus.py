"""Chooses the GPU architectures that a cell is compiled for."""

from __future__ import annotations

from collections.abc import Sequence

from ..ds_prebuilt_ops.loading.gpu import Gpu, has_machine_code
from ..ds_prebuilt_ops.spec.names import numbers
from ..recipes import Recipes


def select(
    wanted: Sequence[str], auto: Sequence[str], cuda: str, recipes: Recipes
) -> tuple[tuple[str, ...], list[str]]:
    """Return the architectures, and remarks for the plan. Raise ValueError if there are none.

    ``auto`` is what that word stands for. The last of those gets PTX.
    """
    if cuda not in recipes.toolchain.cuda:
        raise ValueError(f"recipes/toolchain.yaml has no entry for CUDA {cuda}")
    supported = sorted(recipes.toolchain.cuda[cuda].gpu_arch, key=numbers)
    auto = [*auto[:-1], *(f"{name}+PTX" for name in auto[-1:])]
    asked = _ordered({name for word in wanted for name in (auto if word == "auto" else [word])})
    used = {name: _code_for(name, supported, cuda) for name in asked}
    kept = _ordered({code for code in used.values() if code})
    lost = ", ".join(name for name, code in used.items() if not code)
    if not kept:
        raise ValueError(f"CUDA {cuda} cannot compile for {lost}")
    remarks = [f"narrowed: CUDA {cuda} cannot compile for {lost}"] if lost else []
    remarks += [
        f"replaced: CUDA {cuda} does not know {name}, which runs the code for {code}"
        for name, code in used.items()
        if code and code != name
    ]
    return kept, remarks


def _code_for(name: str, supported: list[str], cuda: str) -> str | None:
    """A GPU that is newer than the toolkit runs the code of an earlier one of its major version."""
    major, minor = numbers(name)
    if (major, minor) in map(numbers, supported):
        return name
    runs = [code for code in supported if has_machine_code([code], Gpu(name, (major, minor)), cuda)]
    if "a" in name or not runs:
        return None
    return runs[-1] + ("+PTX" if name.endswith("+PTX") else "")


def _ordered(names: set[str]) -> tuple[str, ...]:
    names = names - {name for name in names if f"{name}+PTX" in names}
    return tuple(sorted(names, key=lambda name: (numbers(name), "a" in name)))


def by_generation(gpu_arch: Sequence[str], firsts: list[str]) -> dict[str, tuple[str, ...]]:
    """Group architectures under the first of their generation. Older ones drop out."""
    groups: dict[str, tuple[str, ...]] = {}
    for arch in gpu_arch:
        if reached := [first for first in firsts if numbers(first) <= numbers(arch)]:
            first = max(reached, key=numbers)
            groups[first] = (*groups.get(first, ()), arch)
    return groups


def told_up_to(newest: str, gpu_arch: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """For a builder that misreads any later architecture, ``newest`` stands for those too."""
    later = tuple(name for name in gpu_arch if newest and numbers(name) >= numbers(newest))
    told: dict[str, tuple[str, ...]] = {name: (name,) for name in gpu_arch if name not in later}
    return told | ({newest: later} if later else {})
