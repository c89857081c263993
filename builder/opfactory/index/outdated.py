"""Finds the torch and DeepSpeed releases that a matrix lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from ..cell import Release
from ..ds_prebuilt_ops.spec.names import ANY
from ..job import Job
from ..matrix import Matrix
from ..matrix.reader import listed
from .releases import releases


@dataclass(frozen=True)
class Update:
    project: str
    version: str
    newer_than: str
    """The matrix's newest patch of the same minor, or else its newest release."""
    needs_recipe: bool
    """Whether recipes/torch.yaml lacks it, so that `plan` cannot tell its flavours."""


def find(job: Job, matrix: Matrix) -> list[Update]:
    recipes = job.recipes
    included = [
        {axis: listed(axis, values, rule.place) for axis, values in rule.axes.items()}
        for rule in matrix.include
    ]
    tables = [matrix.axes, *included]
    torches = {
        Version(version)
        for axes in tables
        for version, _ in axes.get("torch", [])
        if version != ANY
    }
    deepspeeds = {
        Version(origin.version)
        for axes in tables
        for origin in axes.get("deepspeed", [])
        if isinstance(origin, Release)
    }
    offered = releases(job, "torch") if torches else set()  # A portable wheel lacks no torch.
    updates = [
        Update("torch", version, older, needs_recipe=version not in recipes.torch_releases)
        for version, older in _lacking(offered, torches)
    ]
    if deepspeeds:  # Forks alone give nothing to compare with.
        offered = releases(job, "deepspeed")
        updates += [
            Update("deepspeed", version, older, needs_recipe=False)
            for version, older in _lacking(offered, deepspeeds)
        ]
    return updates


def _lacking(offered: set[Version], held: set[Version]) -> Iterator[tuple[str, str]]:
    for version in sorted(offered):
        same_minor = [other for other in held if other.release[:2] == version.release[:2]]
        newest = max(same_minor or held)
        if version > newest:
            yield str(version), str(newest)
