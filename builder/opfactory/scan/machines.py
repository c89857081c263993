"""Tells which Python and machine type a file is for, and which of its lines apply there."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename

from ..cell import host_arch
from .found import NotPinnedError, UnclearError, real, text_of
from .locations import file_name

_PYTHONS = [f"3.{minor}" for minor in range(6, 30)]
_ARCHS = ("x86_64", "aarch64")
_EXTRA_OR_GROUP = re.compile(
    r"""extra *[=!]= *["'][^"']*["']|["'][^"']*["'] +(not +)?in +(extras|dependency_groups)"""
)


@dataclass(frozen=True)
class Machine:
    python: str
    arch: str

    def has(self, marker: str | None) -> bool:
        """Whether a marker can hold here, on Linux. Extras and groups count as chosen."""
        if not marker:
            return True
        environment = {
            "python_version": self.python,
            "python_full_version": f"{self.python}.99",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "os_name": "posix",
            "platform_machine": self.arch,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
        }
        return Marker(_EXTRA_OR_GROUP.sub("os_name == 'posix'", marker)).evaluate(environment)


def choose(path: Path, allowed: str, torch_wheels: Iterable[str]) -> Machine:
    """Take what the file allows. If that is open, take .python-version and this machine's type."""
    machines = {machine for wheel in torch_wheels for machine in of_wheel(wheel)}
    archs = {machine.arch for machine in machines}
    arch = archs.pop() if len(archs) == 1 else host_arch()
    pythons = allowed_pythons(allowed)
    if machines:
        pythons = [python for python in pythons if Machine(python, arch) in machines]
    if not pythons:
        raise UnclearError(
            "no ordinary CPython fits both it and its torch. Check the Python that it asks for"
        )
    python = pythons[0] if len(pythons) == 1 else _python_beside(path)
    if python is None or python not in pythons:
        raise NotPinnedError(
            "it does not tell the Python. Name one that it allows in a .python-version beside it"
        )
    return Machine(python, arch)


def of_wheel(location: str) -> set[Machine]:
    """The Linux machines that a torch wheel's file name says it is for."""
    name = file_name(location)
    if not name.endswith(".whl"):
        return set()
    machines = set()
    for tag in parse_wheel_filename(name)[3]:
        # A free-threaded Python keeps its t, and so is never taken for the ordinary one.
        python = re.fullmatch(r"cp3(\d+t?)m?", tag.abi)
        if python and tag.platform == "any":
            machines.add(Machine(f"3.{python[1]}", host_arch()))
        elif python and "linux" in tag.platform:
            archs = [arch for arch in _ARCHS if tag.platform.endswith(arch)]
            machines.update(Machine(f"3.{python[1]}", arch) for arch in archs)
    return machines


def allowed_pythons(allowed: str) -> list[str]:
    """Read a range of Pythons, also in the short forms of Poetry and conda."""
    specifiers = []
    for choice in re.split(r"\|+", allowed):
        choice = re.sub(r"^(?:~|==)? *(3\.\d+)(\.[\d*]+)?$", r"==\1.*", choice.strip())
        choice = re.sub(r"(?<=\d) +(?=[<>!])", ",", choice.replace("^", ">="))
        try:
            specifiers.append(SpecifierSet(choice))
        except InvalidSpecifier:
            return _PYTHONS  # Such as "*". It is then for .python-version to tell.
    return [
        python
        for python in _PYTHONS
        if any(f"{python}.{patch}" in one for one in specifiers for patch in range(30))
    ]


def _python_beside(path: Path) -> str | None:
    """Read the nearest .python-version, as uv and pyenv do."""
    for file in (folder / ".python-version" for folder in real(path).parents):
        if file.is_file():
            first = next(iter(re.sub("#.*", "", text_of(file)).split()), "")
            version = re.fullmatch(r"(?:c?python[-@]?)?(3\.\d+)(\.\d+)?(-linux-.*)?", first)
            if version is None:
                raise NotPinnedError(
                    f"{file} names {first!r}, which is no version of CPython. Write one like 3.12"
                )
            return version[1]
    return None
