"""The compilers and libraries for a cell. None of them is the host's."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..cache import digest
from ..cell import host_arch
from ..ds_prebuilt_ops.spec.flavour import CPU, Flavour
from ..errors import FactoryError
from ..job import Job
from ..recipes import Recipes
from . import conda, emulation, pip
from .pinned import Download


@dataclass(frozen=True)
class Toolchain:
    """Separate prefixes, so that cells share them and a Python comes with no compiler beside it."""

    prefixes: dict[str, Download]
    """By role: ``gcc``, and ``cuda``, ``libraries`` and ``wheels`` where the cell needs them."""

    @property
    def packages(self) -> list[dict[str, str]]:
        return [
            {"role": role, **package}
            for role, prefix in self.prefixes.items()
            for package in prefix.pins
        ]


def specs(
    recipes: Recipes,
    cuda: str,
    arch: str,
    libraries: Iterable[str] = (),
    host: str | None = None,
    gcc: str = "",
) -> dict[str, list[str]]:
    """Return the conda-forge packages of each role. ``gcc`` takes the place of the usual one."""
    recipe = recipes.toolchain
    toolkit = recipe.cuda[cuda] if Flavour(cuda).is_cuda else None
    gcc = gcc or (toolkit.gcc if toolkit else recipe.gcc)
    gcc = gcc if arch == (host or host_arch()) else recipe.cross_gcc
    values = {
        "subdir": recipe.machines[arch].subdir,
        "gcc": gcc,
        "glibc": recipe.glibc,
        "cuda": cuda,
    }
    roles = {
        "gcc": recipe.compiler,
        "cuda": recipe.cuda_toolkit if toolkit and toolkit.nvcc else [],
        "libraries": sorted(set(libraries)),
    }
    return {
        role: [spec.format(**values) for spec in found] for role, found in roles.items() if found
    }


def install(job: Job, roles: dict[str, list[str]], arch: str) -> Toolchain:
    def one(role: str, wanted: list[str]) -> Download:
        if role == "wheels":
            name = f"wheels-{arch}-{digest(wanted)[:12]}"
            return pip.site(
                job, name, ", ".join(wanted), ["--no-deps", *wanted], Path(sys.executable)
            )
        # The compilers run here. The libraries are for the cell's machine.
        return conda.install(job, role, wanted, arch if role == "libraries" else None)

    return Toolchain({role: one(role, wanted) for role, wanted in roles.items()})


def check_buildable(cuda: str, arch: str) -> None:
    if arch != host_arch() and not Flavour(cuda).is_cpu:
        raise FactoryError(
            f"this machine is {host_arch()}, and only CPU cells are cross-compiled. Use an "
            f"{arch} machine for this one, and --only arch={host_arch()} here."
        )


def triple(arch: str) -> str:
    return f"{arch}-conda-linux-gnu"


def cxx_runtime(gcc: Path, arch: str) -> Path:
    """Return the folder with the compiler's own libstdc++ and libgcc_s for ``arch``."""
    patterns = (f"lib/gcc/{triple(arch)}/*", f"{triple(arch)}/lib")
    found = (path for pattern in patterns for path in gcc.glob(f"{pattern}/libstdc++.so.6"))
    return next(path.parent for path in found if path.with_name("libgcc_s.so.1").exists())


def python_specs(version: str) -> list[str]:
    return [f"python {version}.*", f"python_abi {version}.* *_cp{version.replace('.', '')}"]


def python(job: Job, version: str, arch: str | None = None) -> Path:
    prefix = conda.install(job, f"Python {version}", python_specs(version), arch).path
    found = prefix / f"bin/python{version}"
    return runnable(job, found, arch or host_arch())


def runnable(job: Job, python: Path, arch: str) -> Path:
    """Return what runs a Python for that machine type here."""
    if arch == host_arch():
        return python
    gcc = conda.install(job, "gcc", specs(job.recipes, CPU, arch)["gcc"]).path
    system = gcc / triple(arch) / "sysroot"
    return emulation.emulated_python(job, python, arch, system, cxx_runtime(gcc, arch))


def python_headers(python: Path) -> Path:
    return python.parents[1] / "include" / python.name
