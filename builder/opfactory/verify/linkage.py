"""Checks that a wheel's libraries would load on any manylinux system that has torch."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ..project.policy import NEVER_BUNDLED, Policy
from .wheel import OpenWheel

_OPENMP = re.compile(r"lib[gi]?omp5?[-.]")
_SOURCE_PATH = re.compile(
    rb"""(?<![\w./>:-])/(?:[\w .+@-]+/)+[\w.+-]+\.(?:c|cc|cpp|cu|cuh|h|hpp|tcc)\b"""
)


def problems(wheel: OpenWheel, from_torch: Collection[str], build_root: Path) -> Iterator[str]:
    """``from_torch`` has the file names of the libraries that come with torch."""
    target = wheel.manifest.target
    policy = Policy.of(target.glibc, target.arch)
    bundled = {PurePosixPath(path).name for path in wheel.libraries}
    available = {*policy.libraries, *from_torch, *bundled, *NEVER_BUNDLED}
    supplied = {_stem(name) for name in from_torch}
    for path, data in wheel.libraries.items():
        name = PurePosixPath(path).name
        if _OPENMP.match(name):
            yield f"{path} is a second OpenMP runtime"
        elif _stem(name) in supplied:
            yield f"{path} is bundled, but torch supplies it"
        # A bundled library may hold the paths of whoever built it, but none of ours.
        is_ours = path.startswith(f"{target.package}/")
        leaked = (is_ours and _SOURCE_PATH.search(data)) or re.search(
            re.escape(bytes(build_root)), data
        )
        if leaked:
            yield f"{path} holds a build path: {leaked[0].decode(errors='replace')}"
        try:
            found = list(_elf_problems(ELFFile(io.BytesIO(data)), available, policy))
        except ELFError as error:
            found = [f"is damaged: {error}"]
        yield from (f"{path} {problem}" for problem in found)


def _elf_problems(elf: Any, available: set[str], policy: Policy) -> Iterator[str]:
    if any(
        section.name == ".symtab" or section.name.startswith(".debug")
        for section in elf.iter_sections()
    ):
        yield "is not stripped"
    for section in elf.iter_sections("SHT_DYNAMIC"):
        for tag in section.iter_tags():
            needed = getattr(tag, "needed", None)
            if needed and needed not in available and not needed.startswith("ld-linux"):
                yield f"needs {needed}, which neither manylinux nor torch supplies"
            search_path = getattr(tag, "rpath", None) or getattr(tag, "runpath", "")
            if any(not folder.startswith("$ORIGIN") for folder in search_path.split(":") if folder):
                yield f"searches for libraries outside the wheel, in {search_path}"
    for section in elf.iter_sections("SHT_GNU_verneed"):
        for _, versions in section.iter_versions():
            for version in versions:
                if not policy.allows(version.name):
                    yield f"needs {version.name}, which is too new for {policy.name}"


def _stem(library: str) -> str:
    """auditwheel adds a hash to the name of what it bundles."""
    return re.sub(r"(-[0-9a-f]{8})*\.so.*", "", library)
