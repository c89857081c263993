"""Finds the stack that a list of dependencies pins, whichever file it came from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from . import locations, machines
from .found import Found, NotPinnedError, UnclearError, Wanted, knowing


@dataclass(frozen=True)
class Dependency:
    name: str
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    marker: str = ""
    location: str = ""
    """A path or a URL, if it comes from no index."""
    index: str = ""
    """The name of the one index that it must come from, if any."""
    brings_deepspeed: bool = False
    """As ``transformers[deepspeed]`` does."""
    is_constraint: bool = False


@dataclass(frozen=True)
class Indexes:
    shared: Sequence[str]
    """The URLs of those that may supply any package."""
    named: Mapping[str, str] = field(default_factory=dict)

    def of(self, dependencies: Sequence[Dependency]) -> tuple[str, ...]:
        names = [one.index for one in dependencies if one.index]
        for name in names:
            if name not in self.named:
                raise NotPinnedError(f"it defines no index {name!r}. Define it, or scan a lock")
        return tuple([self.named[name] for name in names] or self.shared)


def parse(text: str) -> Dependency:
    """Read a requirement, or the path or URL that pip takes for one. It may raise ValueError."""
    brings = "deepspeed" in text.lower()
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        location, _, marker = (part.strip() for part in text.partition(";"))
        if not re.match(r"\.|[^\s=<>]*[/\\]", location) and not locations.ARCHIVE.search(location):
            raise
        name = locations.package_at(location)
        return Dependency(name, marker=marker, location=location, brings_deepspeed=brings)
    name, marker = canonicalize_name(requirement.name), str(requirement.marker or "")
    if locations.ARCHIVE.search(requirement.name):  # A file's name is also a valid package name.
        return Dependency(locations.package_at(requirement.name), marker=marker, location=text)
    brings = name == "deepspeed-mii" or "deepspeed" in " ".join(requirement.extras).lower()
    location = requirement.url or ""
    return Dependency(name, requirement.specifier, marker, location, brings_deepspeed=brings)


def location_in(table: Mapping[str, Any]) -> str:
    """Read the keys with which pipenv, Poetry, PDM and uv take a package from outside any index."""
    keys = ("git", "hg", "svn", "url", "file", "path", "directory", "editable", "virtual")
    if table.get("workspace"):
        return "."
    return next((table[key] for key in keys if isinstance(table.get(key), str)), "")


def wants_deepspeed(dependencies: Sequence[Dependency]) -> bool:
    listed = (one for one in dependencies if not one.is_constraint)
    return any(one.name == "deepspeed" or one.brings_deepspeed for one in listed)


def wanted(dependencies: Sequence[Dependency], indexes: Indexes, pythons: str) -> Wanted | None:
    """There is no telling with a DeepSpeed that comes from no index."""
    deepspeeds = [one for one in dependencies if one.name == "deepspeed"]
    torches = [one for one in dependencies if one.name == "torch"]
    if any(one.location or one.marker for one in deepspeeds):
        return None
    deepspeed, torch = (
        ",".join(str(one.specifier) for one in some if one.specifier and not one.marker)
        for some in (deepspeeds, torches)
    )
    sources = [f"{one.specifier} {one.location} {indexes.named.get(one.index)}" for one in torches]
    return Wanted(deepspeed, torch, pythons, " ".join([*sources, *indexes.shared]))


def stack(
    path: Path, dependencies: Sequence[Dependency], indexes: Indexes, pythons: str = ""
) -> Found:
    with knowing(wanted(dependencies, indexes, pythons)):
        return _stack(path, dependencies, indexes, pythons)


def _stack(path: Path, dependencies: Sequence[Dependency], indexes: Indexes, pythons: str) -> Found:
    deepspeeds = [one for one in dependencies if one.name == "deepspeed"]
    torches = [one for one in dependencies if one.name == "torch"]
    if any(one.location and not one.marker for one in deepspeeds):
        raise locations.not_deepspeeds()  # Say so before asking for a Python, which cannot help.
    # A wheel limits the machine, unless the file has another torch for other machines.
    has_other = any(one.marker and not one.location for one in torches)
    machine = machines.choose(path, pythons, [] if has_other else [one.location for one in torches])
    deepspeeds = [one for one in deepspeeds if machine.has(one.marker)]
    torches = [one for one in torches if machine.has(one.marker)]
    if any(one.location for one in deepspeeds):
        raise locations.not_deepspeeds()
    wheel = next((one.location for one in torches if one.location), "")
    torch = locations.torch_version(wheel) if wheel else None
    if wheel and machine not in machines.of_wheel(wheel):
        raise UnclearError(
            f"its torch wheel is not for Python {machine.python} on {machine.arch} Linux. "
            "Give each wheel a marker, or pin torch with =="
        )
    # Unlike ==, === takes no flavour that it does not name, whatever the indexes offer.
    is_literal = any("===" in str(one.specifier) for one in torches)
    return Found(
        deepspeed=_pin("deepspeed", deepspeeds),
        python=machine.python,
        torch=torch or _pin("torch", torches),
        arch=machine.arch,
        indexes=() if is_literal else indexes.of(torches),
        torch_wheel=wheel,
    )


def _pin(name: str, dependencies: Sequence[Dependency]) -> str:
    specifiers = [specifier for one in dependencies for specifier in one.specifier]
    exact = [one.version for one in specifiers if one.operator in ("==", "===")]
    pins = sorted(version for version in exact if "*" not in version)
    # ==2.9.1 allows 2.9.1+cpu, but not the other way round.
    for version in pins:
        if all(one.contains(version, prereleases=True) for one in specifiers):
            return version
    if pins:
        conflict = ", ".join(sorted(set(map(str, specifiers))))
        raise UnclearError(f"it does not pin one version of {name}, but has {conflict}. Keep one")
    raise NotPinnedError(f"it does not pin one version of {name}. Pin it with ==, or scan a lock")
