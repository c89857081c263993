"""Installs one flavour of torch, with its dependencies, into the cache."""

from __future__ import annotations

import contextlib
import json
import zipfile
from pathlib import Path

from ..cache.lockfile import Pin
from ..cell import PYPI, PlannedCell
from ..ds_prebuilt_ops.spec.environment import read_torch, torch_architectures
from ..ds_prebuilt_ops.spec.fit import public
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import flavour, numbers
from ..errors import FactoryError, NoNetworkError
from ..job import Job
from ..recipes import Recipes, matches
from ..system.process import Command, CommandError
from . import pinned, pip, toolchain

_BLOCK = 4096
_FACTS = "facts.json"
_Source = tuple[str, Command]
"""A requirement, and the options with which pip looks for it."""


def install(job: Job, python: Path, version: str, cuda: str, arch: str) -> Path:
    """Return a folder for ``sys.path``."""
    name = f"{version}+{flavour(cuda)}"

    def fill(path: Path, pins: list[Pin] | None) -> list[Pin]:
        own = pins and [pin for pin in pins if pin["name"] == "torch"]
        others = pins and [pin for pin in pins if pin["name"] != "torch"]
        job.cache.make_room(f"torch {name}", _download_bytes(cuda))
        with job.cache.scratch() as scratch:
            wheel = _download(job, python, _sources(job.recipes, version, cuda, arch), scratch, own)
            pins = _download_dependencies(job, python, wheel, version, cuda, others)
            job.cache.make_room(f"torch {name}", sum(map(_unpacked_bytes, scratch.iterdir())))
            job.progress(f"installing torch {name}")
            pip.unpack(scratch.iterdir(), path)
        found = read_torch(path / "torch")
        if (public(found.version), found.cuda) != (version, cuda):
            raise FactoryError(
                f"pip's settings gave torch {found.version} for {found.cuda}, not {name}. "
                "Check them, and `pypi` for this release in recipes/torch.yaml."
            )
        job.cache.share(path)  # NVIDIA's libraries are the same for each Python.
        return pins

    return pinned.download(job, "torch", f"{name}-{python.name}-{arch}", f"torch {name}", fill).path


def setuptools_requirement(recipes: Recipes, version: str | None) -> str:
    return next(
        rule.requirement for rule in recipes.toolchain.setuptools if matches(version, rule.torch)
    )


def learn(job: Job, cell: PlannedCell) -> Recipes:
    """Return the recipes with the cell's torch added, from what its wheel says."""
    version, wanted = cell.torch, cell.cuda

    def fill(path: Path, pins: list[Pin] | None) -> list[Pin]:
        toolchain.check_buildable(wanted, cell.arch)
        python = toolchain.python(job, cell.python, cell.arch)
        job.cache.make_room(f"torch {cell.torch_build}", _download_bytes(wanted))
        with job.cache.scratch() as scratch:
            sources = _sources(job.recipes, version, wanted, cell.arch)
            wheel = _download(job, python, sources, scratch, pins)
            facts = _read(wheel, scratch)
            if wanted not in (PYPI, facts["cuda"]):  # PyPI's was found, and has another flavour.
                wheel.unlink()
                wheel = _download(job, python, sources[::2], scratch, pins)
                facts = _read(wheel, scratch)
            (path / _FACTS).write_text(json.dumps(facts))
            return [pip.pin(wheel)]

    name = f"torch-facts-{version}-{wanted}-python{cell.python}-{cell.arch}"
    found = pinned.download(job, "packages", name, f"torch {cell.torch_build}, to read it", fill)
    return job.recipes.with_torch(version, **json.loads((found.path / _FACTS).read_text()))


def plain_architectures(torch: Path) -> list[str]:
    """Return a torch's GPU architectures as recipes/torch.yaml lists them: without suffixes."""
    names = {name.removesuffix("+PTX").removesuffix("a") for name in torch_architectures(torch)}
    return sorted(names, key=numbers)


def _download_bytes(cuda: str) -> int:
    """More than the wheels take. pip holds each twice for a moment."""
    return 10**9 if cuda == CPU else 8 * 10**9


def _unpacked_bytes(wheel: Path) -> int:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(wheel) as archive:
        return sum(member.file_size + _BLOCK for member in archive.infolist())
    return 0  # Unpacking will say what is wrong with it.


def _read(wheel: Path, scratch: Path) -> dict[str, object]:
    with zipfile.ZipFile(wheel) as archive:
        wanted = {"torch/version.py", "torch/lib/libtorch_python.so"}
        archive.extractall(scratch, wanted.intersection(archive.namelist()))
    return {
        "cuda": read_torch(scratch / "torch").cuda,
        "gpu_arch": plain_architectures(scratch / "torch"),
        "is_pypis": "+" not in wheel.name,  # PyPI's has no flavour in its version.
    }


def _sources(recipes: Recipes, version: str, cuda: str, arch: str) -> list[_Source]:
    """The user's pip settings come first. PyTorch's index is asked for the torch wheel alone."""
    untagged: _Source = (f"torch==={version}", [])
    if cuda == PYPI:
        return [untagged]
    tagged = f"torch=={version}+{flavour(cuda)}"
    own: _Source = (tagged, [])
    pytorchs: _Source = (tagged, ["--index-url", _index(recipes, cuda)])
    release = recipes.torch_releases.get(version)
    if release is None:
        return [own, untagged, pytorchs]
    return [untagged, own, pytorchs] if release.flavours(arch).pypi == cuda else [own, pytorchs]


def _index(recipes: Recipes, cuda: str) -> str:
    return f"{recipes.torch.index}/{flavour(cuda)}"


def _download(
    job: Job, python: Path, sources: list[_Source], folder: Path, pin: list[Pin] | None
) -> Path:
    errors: list[FactoryError] = []
    for requirement, source in sources:
        options: Command = ["--no-deps", "--only-binary=:all:", *source]
        try:
            pip.download(job, folder, [requirement], pin, options, python=python)
        except (CommandError, NoNetworkError, pip.IndexRefusedError) as error:
            errors.append(error)
        else:
            return next(folder.glob("torch-*.whl"))
    if all(isinstance(error, NoNetworkError) for error in errors):
        raise errors[0]
    elsewhere = f" or at {source[-1]}" if source else ""
    raise FactoryError(
        f"found no {requirement} for {python.name}, through pip's settings{elsewhere}.\n"
        f"Download that wheel, and name its folder in PIP_FIND_LINKS. {errors[0]}"
    )


def _download_dependencies(
    job: Job, python: Path, wheel: Path, version: str, cuda: str, pins: list[Pin] | None
) -> list[Pin]:
    """PyTorch's index is asked only when pip's own lack something, as PyPI lacks some Tritons."""
    needs: Command = [wheel, setuptools_requirement(job.recipes, version)]
    try:
        return pip.download(job, wheel.parent, needs, pins, python=python)
    except CommandError as error:
        if "+" not in wheel.name or "No matching distribution" not in error.output:
            raise
    options = ["--only-binary=:all:", "--extra-index-url", _index(job.recipes, cuda)]
    return pip.download(job, wheel.parent, needs, pins, options, python=python)
