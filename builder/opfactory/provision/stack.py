"""A cell's Python, torch and DeepSpeed, ready to build against and to verify in."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ..cache import digest
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..job import Job
from ..recipes import matches
from . import conda, pinned, stock, toolchain, torch
from .deepspeed import Source
from .environments import PythonEnvironment


@dataclass(frozen=True, kw_only=True)
class Stack(PythonEnvironment):
    source: Source
    headers: Path
    """Python's."""

    @property
    def cuda_headers(self) -> list[Path]:
        """The header folders of the CUDA libraries that torch depends on."""
        return sorted(self.torch.parent.glob("nvidia/*/include"))

    def has_headers_of(self, package: str) -> bool:
        """Whether torch brings what a conda-forge package such as libcurand-dev would."""
        name = re.sub(r"^lib|-dev.*", "", package)
        headers = (f"{name}.h", f"{name}_common.h")
        found = any((folder / file).exists() for folder in self.cuda_headers for file in headers)
        return found and any(soname.startswith(f"lib{name}.so") for soname in self.libraries)


def install(job: Job, source: Source, target: Target) -> Stack:
    toolchain.check_buildable(target.cuda, target.arch)
    python = toolchain.python(job, target.python, target.arch)
    site = torch.install(job, python, target.torch, target.cuda, target.arch)
    return Stack(
        python=python,
        python_version=target.python,
        headers=toolchain.python_headers(python),
        torch=site / "torch",
        libraries=libraries_beside(site / "torch"),
        source=source,
        release=source.name,
        paths=[site, *stock.install(job, source, python, target)],
        identity=digest([pinned.pins_in(python.parents[1]), pinned.pins_in(site)]),
    )


def install_any_cpu_build(job: Job, source: Source, target: Target) -> Stack:
    """Take PyPI's torch where that is for the CPU, and else conda-forge's, so no other index."""
    release = job.recipes.torch_releases.get(target.torch)
    if release and release.flavours(target.arch).pypi == CPU:
        return install(job, source, target)
    rules = (rule for rule in job.recipes.toolchain.constraints if rule.deepspeed == "*")
    specs = [
        *toolchain.python_specs(target.python),
        f"pytorch =={target.torch} cpu_generic*",
        torch.setuptools_requirement(job.recipes, target.torch),
        *(rule.requirement for rule in rules if matches(target.torch, rule.torch)),
    ]
    prefix = conda.install(job, "torch", specs, target.arch).path
    python = toolchain.runnable(job, prefix / f"bin/python{target.python}", target.arch)
    site = prefix / f"lib/python{target.python}/site-packages"
    return Stack(
        python=python,
        python_version=target.python,
        headers=toolchain.python_headers(python),
        torch=site / "torch",
        source=source,
        release=source.name,
        paths=[site, *stock.install(job, source, python, target)],
        identity=digest(pinned.pins_in(prefix)),
    )


def libraries_beside(torch: Path) -> dict[str, Path]:
    patterns = ("torch/lib/*.so*", "torch.libs/*.so*", "nvidia/*/lib/*.so*")
    return {path.name: path for pattern in patterns for path in sorted(torch.parent.glob(pattern))}
