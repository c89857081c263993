"""A stack that is already installed, for ``install`` and ``--for-env``. It is only read."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from packaging.requirements import Requirement

from .. import matrix
from ..cache import digest
from ..cell import ExactCell, Fork, Installed, InstalledTorch, Release, host_arch
from ..ds_prebuilt_ops.spec import advice, environment
from ..ds_prebuilt_ops.spec.environment import INFERENCE_SOURCES, DeepSpeed
from ..ds_prebuilt_ops.spec.fit import public
from ..ds_prebuilt_ops.spec.names import BINARY_PACKAGE, LOADER, PORTABLE_PACKAGE, numbers
from ..errors import InputError
from ..existing import Existing
from ..job import Job
from ..recipes import Recipes
from ..scripts import describe_environment
from ..system.process import CommandError
from . import builders, deepspeed, toolchain, torch_files
from .deepspeed import Source
from .environments import AsInstalled
from .stack import Stack, libraries_beside
from .torch import plain_architectures

# A vendor's or conda's torch keeps these outside its own folder.
_PART_OF_TORCH = re.compile(r"lib(torch|c10|[gi]?omp|cu|nv|nccl)")


def inspect(job: Job, command: str, label: str, to_come: str | None = None) -> Existing:
    """``command`` is a Python or an environment's folder. ``label`` names it in errors.

    ``to_come`` is a release that stands for DeepSpeed, with no folder, if there is none.
    """
    # Not resolved: following a virtual environment's link would leave the environment.
    found = shutil.which(os.path.join(command, "bin/python") if os.path.isdir(command) else command)
    if found is None:
        raise InputError(f"{label}: there is no such program. Name the environment's python.")
    python = Path(os.path.abspath(found))
    job.progress(f"reading the environment of {python}")
    with job.cache.scratch() as scratch:
        try:
            script = [python, str(describe_environment.__file__), scratch / "answer"]
            job.log.run("importing torch", [*map(str, script)], env=os.environ, cwd=scratch)
            answer = json.loads((scratch / "answer").read_text())
        except (CommandError, FileNotFoundError) as error:
            raise InputError(f"{label} is not a Python in which torch works. {error}") from error
    if answer["torch"] is None:
        raise InputError(f"{label}: torch is not installed there. Install it first.")
    if answer["deepspeed"]:
        installed = environment.read_deepspeed(Path(answer["deepspeed"]))
    elif to_come:
        installed = DeepSpeed(to_come)
    else:
        raise InputError(
            f"{label}: DeepSpeed is not installed there. To install it and its ops, with no need "
            f"for nvcc, run: {advice.for_no_deepspeed(newest_release(job.recipes))} "
            f"{shlex.quote(command)}"
        )
    if answer["implementation"] != "cpython":
        raise InputError(f"{label}: the factory builds only for CPython.")
    torch = environment.read_torch(Path(answer["torch"]))
    for_user = Path(answer["torch"]).is_relative_to(answer["user_site"])
    is_writable = os.access(answer["site"], os.W_OK)
    files = torch_files.hashes(Path(answer["torch"]))
    is_released = torch.is_release and torch_files.are_as_installed(Path(answer["torch"]), files)
    return Existing(
        executable=python,
        python=answer["python"],
        torch=torch,
        torch_sha256=digest(files),
        has_released_torch=is_released,
        deepspeed=installed,
        gpu_arch=answer["gpu_arch"].split(),
        paths=[Path(path) for path in answer["paths"]],
        libraries=[Path(path) for path in answer["libraries"]],
        prefix=Path(answer["prefix"]),
        is_writable=for_user or is_writable,
        loader_version=answer["loader"],
        wheel_folders=[Path(answer[n]) for n in (BINARY_PACKAGE, PORTABLE_PACKAGE) if answer[n]],
        site=Path(answer["site" if is_writable else "user_site"]),
    )


def newest_release(recipes: Recipes) -> str:
    return max(recipes.deepspeed.releases, key=numbers)


def check_exact(found: Existing, recipes: Recipes, label: str) -> None:
    """Refuse a stack for which no exact wheel can be built."""
    if found.torch.flavour.is_other:
        raise InputError(
            f"{label}: its torch is for {found.torch.cuda}, which gets no exact wheel: only the "
            "portable one, with the ops that run on the CPU. To let DeepSpeed compile what that "
            f"lacks, run: {LOADER} mode fallback"
        )
    if found.python not in recipes.pythons:
        raise InputError(
            f"{label}: the factory builds only for CPython {', '.join(recipes.pythons)}."
        )
    if not found.torch.flavour.is_cpu and found.torch.cuda not in recipes.toolchain.cuda:
        raise InputError(
            f"{label}: its torch is for {found.torch.cuda}, which is not among "
            "the CUDA versions in recipes/toolchain.yaml."
        )


def axes(found: Existing) -> dict[str, Any]:
    return {
        "deepspeed": Release(public(found.deepspeed.version)),
        "python": found.python,
        "torch": public(found.torch.version),
        "cuda": found.torch.cuda,
        "arch": host_arch(),
    }


def recipes_for(recipes: Recipes, found: Existing) -> Recipes:
    """Return recipes that know this torch, if it is a release."""
    torch, version = found.torch, public(found.torch.version)
    if not found.has_released_torch or version in recipes.torch_releases:
        return recipes
    assert torch.folder
    is_pypis = any(torch.folder.parent.glob(f"torch-{version}.dist-info"))
    return recipes.with_torch(version, torch.cuda, plain_architectures(torch.folder), is_pypis)


def own_cell(job: Job, python: str, ops: Sequence[str], revision: int) -> ExactCell:
    """Return a cell whose wheel fits only the torch and DeepSpeed that this Python has."""
    found = inspect(job, python, f"--for-env {python}")
    check_exact(found, job.recipes, f"--for-env {python}")
    cell = matrix.lone_cell(axes(found), found.gpu_arch, ops, revision, job.recipes)
    return with_origins(job, cell, found, only_there=True)


def with_origins(job: Job, cell: ExactCell, found: Existing, only_there: bool) -> ExactCell:
    """Tie a cell to the environment's torch and DeepSpeed.

    Where one is an unchanged release, the wheel fits every copy of that, unless ``only_there``.
    """
    if only_there or not has_released_deepspeed(job, found):
        cell = replace(cell, deepspeed=Installed(public(found.deepspeed.version), found))
    is_private = only_there or not found.has_released_torch
    return replace(cell, torch_origin=InstalledTorch(found, is_private))


def stack(job: Job, origin: InstalledTorch, source: Source) -> Stack:
    found = origin.environment
    torch = found.torch.folder
    assert torch
    libraries = libraries_beside(torch)
    if origin.is_private:
        loaded = [path for path in found.libraries if _PART_OF_TORCH.match(path.name)]
        libraries = {_soname(path): path for path in loaded} | libraries
    else:  # The wheel is for everyone with this torch, so it may count only on what torch brings.
        brought = _files_of(Requirement("torch"), torch.parent, set())
        libraries = {name: path for name, path in libraries.items() if path in brought}
    as_installed = AsInstalled(found).install(job)
    return Stack(
        python=found.executable,
        python_version=found.python,
        # The environment's own headers are often not installed; a minor version's are all alike.
        headers=toolchain.python_headers(toolchain.python(job, found.python)),
        torch=torch,
        libraries=libraries,
        source=source,
        release=source.name,
        paths=[*found.paths, deepspeed.setuptools(job, public(found.torch.version))],
        variables=as_installed.variables,
    )


def has_released_deepspeed(job: Job, found: Existing) -> bool:
    """Whether its op sources, and the flags that its builders ask for, are a release's."""
    version, here = public(found.deepspeed.version), found.deepspeed
    try:
        release = deepspeed.fetch(job, Release(version))
    except CommandError:
        if version in job.recipes.deepspeed.releases:
            raise
        return False  # A checkout carries the number of the next release.
    if release.fingerprint != here.fingerprint:
        return False
    return release.builders == here.builders or builders.ask_as_in(job, found, release)


def _files_of(requirement: Requirement, site: Path, seen: set[str]) -> set[Path]:
    """Return the shared libraries of an installed package, and of all that it depends on."""
    files: set[Path] = set()
    seen.add(str(requirement))
    for package in distributions(name=requirement.name, path=[str(site)]):
        files |= {site / path for path in package.files or () if ".so" in path.name}
        for needed in map(Requirement, package.requires or ()):
            marker, extras = needed.marker, ("", *requirement.extras)
            applies = marker is None or any(marker.evaluate({"extra": name}) for name in extras)
            if applies and str(needed) not in seen:
                files |= _files_of(needed, site, seen)
    return files


def source_of(job: Job, fork: Fork) -> Source:
    if isinstance(fork, Installed):
        return own_source(job, fork.environment)
    return deepspeed.fetch(job, fork)


def own_source(job: Job, found: Existing) -> Source:
    """Lay the installed package's copies of its op sources out as they are in a checkout."""
    package, version = found.deepspeed.folder, public(found.deepspeed.version)
    assert package
    parts = {"csrc": "ops/csrc", "op_builder": "ops/op_builder", "accelerator": "accelerator"}
    if (package / INFERENCE_SOURCES).is_dir():
        parts[f"deepspeed/{INFERENCE_SOURCES}"] = INFERENCE_SOURCES
    sha256 = deepspeed.tree_sha256(package, parts.values())

    def fill(tree: Path) -> None:
        for name, path in parts.items():
            if not (package / path).is_dir():
                raise InputError(
                    f"{package} has no {path}, so its ops cannot be built. Install DeepSpeed again."
                )
            shutil.copytree(
                package / path, tree / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        installed = distributions(name="deepspeed", path=[str(path) for path in found.paths])
        texts = (one.read_text("licenses/LICENSE") or one.read_text("LICENSE") for one in installed)
        beside = package.parent / "LICENSE"
        text = next(filter(None, texts), None) or (beside.read_text() if beside.exists() else None)
        if text is None:
            raise InputError(
                f"{package} came without DeepSpeed's LICENSE, which the wheel must carry. "
                "Install it again."
            )
        (tree / "LICENSE").write_text(text)

    return Source(
        job.cache.entry("sources", f"installed-{sha256[:12]}", fill),
        version,
        sha256,
        is_release=False,
    )


def _soname(library: Path) -> str:
    with library.open("rb") as file:
        dynamic: Any = ELFFile(file).get_section_by_name(".dynamic")
        return next((str(tag.soname) for tag in dynamic.iter_tags("DT_SONAME")), library.name)
