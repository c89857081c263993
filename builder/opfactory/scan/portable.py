"""Tells whether the portable wheel serves a project, and from which release of DeepSpeed."""

from __future__ import annotations

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ..ds_prebuilt_ops.spec.names import PORTABLE_PYTHON, PORTABLE_TORCH, numbers
from ..recipes import Recipes, matches
from .found import Found, Result, Wanted
from .machines import allowed_pythons

_OTHER_BACKEND = re.compile("rocm|xpu")


def release_for(result: Result, recipes: Recipes) -> str | None:
    """Of a range, take the newest release, as an installer would."""
    wanted = wanted_by(result) if isinstance(result, Found) else result.wanted
    if wanted is None or _OTHER_BACKEND.search(wanted.torch_source):
        return None
    try:
        release = _newest(wanted.deepspeed, recipes.deepspeed.releases)
        torch = _newest(wanted.torch, [f"{PORTABLE_TORCH}.2", *recipes.torch_releases])
    except InvalidSpecifier:
        return None
    python = max(allowed_pythons(wanted.python), key=numbers, default="0")
    fits = (
        re.fullmatch(r"[\d.]+", release)
        and matches(release, recipes.portable.deepspeed)
        and numbers(torch) >= numbers(PORTABLE_TORCH)
        and numbers(python) >= numbers(PORTABLE_PYTHON)
        and not wanted.python.endswith("t")
    )
    return release if fits else None


def wanted_by(found: Found) -> Wanted:
    sources = " ".join([found.torch, found.torch_wheel, *found.indexes])
    return Wanted(f"=={found.deepspeed}", f"=={found.torch}", found.python, sources)


def _newest(specifiers: str, known: list[str]) -> str:
    """A pin may name a release that the recipes lack."""
    allowed = SpecifierSet(specifiers)
    pins = [one.version for one in allowed if "==" in one.operator and "*" not in one.version]
    fitting = (version for version in (*known, *pins) if allowed.contains(version, True))
    return max(fitting, key=numbers, default="")
