"""What a portable cell needs beyond the stack and toolchain of each of its releases."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..cell import host_arch
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..job import Job
from ..recipes import Recipes
from . import conda, toolchain

_BACKEND_PYTHONS = ("3.10", "3.11", "3.12")


def built_on(recipes: Recipes, target: Target) -> Target:
    """Name the stack that DeepSpeed's builders run on. The GPU ops need no CUDA torch either."""
    return replace(target, python=recipes.portable.python, torch=recipes.portable.torch, cuda=CPU)


def backend_headers(job: Job, arch: str) -> dict[str, Path]:
    """Return the headers of each Python for which nanobind's own code is compiled."""
    return {
        version: toolchain.python_headers(toolchain.python(job, version, arch))
        for version in _BACKEND_PYTHONS
    }


def other_pythons(job: Job, arch: str) -> list[Path]:
    """Return the Python of each further environment to verify on. Each has a torch of its own."""
    wanted = job.recipes.portable.verified_on if arch == host_arch() else []
    return [conda.install(job, "torch", specs).path / "bin/python" for specs in wanted]
