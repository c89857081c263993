"""Reads the stacks in a uv.lock, a poetry.lock, a pdm.lock or a pylock.toml."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tomli

from ..ds_prebuilt_ops.spec.names import numbers
from . import locations, machines
from .dependencies import location_in
from .found import Found, Result, UnclearError, Wanted, knowing, text_of
from .machines import Machine

_Table = dict[str, Any]


def read(path: Path) -> list[Result]:
    lock = tomli.loads(text_of(path))
    metadata = lock.get("metadata", {})
    if "lock_version" in metadata:  # PDM's
        check_format(metadata["lock_version"], 4)
    elif metadata:  # Poetry's
        check_format(metadata["lock-version"], 2)
    else:
        check_format(lock.get("lock-version") or lock["version"], 1)
    packages = [*lock.get("package", ()), *lock.get("packages", ())]
    deepspeeds, torches = (
        [one for one in packages if one["name"].lower() == name] for name in ("deepspeed", "torch")
    )
    if not deepspeeds:
        return []
    wheels = [wheel for torch in torches for wheel in _wheels(torch)]
    with knowing(_wanted(deepspeeds, torches, _pythons(lock))):
        machine = machines.choose(path, _pythons(lock), wheels)
    deepspeeds = [one for one in deepspeeds if _is_for(one, machine)]
    torches = [one for one in torches if _is_for(one, machine)]
    if not deepspeeds or not torches:
        raise UnclearError(
            f"it locks no {'torch' if deepspeeds else 'DeepSpeed'} for Linux and Python "
            f"{machine.python}. Lock it for those"
        )
    return [_stack(deepspeed, torch, machine) for deepspeed in deepspeeds for torch in torches]


def has_member(uv_lock: Path, project: Path) -> bool:
    """Whether a project is in the workspace that a uv.lock is for."""
    folder = project.relative_to(uv_lock.parent).as_posix()
    packages = tomli.loads(text_of(uv_lock)).get("package", ())
    return any(_location(one) == folder for one in packages)


def check_format(version: object, newest: int) -> None:
    if int(str(version).partition(".")[0]) > newest:
        raise UnclearError("its format is newer than this opfactory reads. Upgrade opfactory")


def _stack(deepspeed: _Table, torch: _Table, machine: Machine) -> Result:
    if _location(deepspeed):
        return locations.not_deepspeeds()
    wheel = _location(torch)
    try:
        version = locations.torch_version(wheel) if wheel else torch["version"]
    except UnclearError as error:
        return error
    source = torch.get("source", {})
    index = torch.get("index") or source.get("registry") or source.get("url")
    indexes = (index,) if index else ()
    return Found(deepspeed["version"], machine.python, version, machine.arch, indexes, wheel)


def _wanted(deepspeeds: list[_Table], torches: list[_Table], pythons: str) -> Wanted | None:
    releases, versions = ({one.get("version", "") for one in of} for of in (deepspeeds, torches))
    if len(releases) > 1 or any(map(_location, deepspeeds)) or not all(versions):
        return None
    oldest = f"=={min(versions, key=numbers)}" if versions else ""
    return Wanted(f"=={releases.pop()}", oldest, pythons, " ".join(versions))


def _pythons(lock: _Table) -> str:
    metadata = lock.get("metadata", {})
    targets = "|".join(target["requires_python"] for target in metadata.get("targets", ()))
    return str(lock.get("requires-python") or metadata.get("python-versions") or targets)


def _wheels(package: _Table) -> list[str]:
    files = package.get("wheels") or package.get("files") or ()
    names = [one.get("name") or one.get("filename") or location_in(one) for one in files]
    return [*names, _location(package)]


def _is_for(package: _Table, machine: Machine) -> bool:
    markers = package.get("resolution-markers") or package.get("markers") or package.get("marker")
    if isinstance(markers, dict):  # Poetry's, for each group.
        markers = list(markers.values())
    return any(map(machine.has, markers if isinstance(markers, list) else [markers]))


def _location(package: _Table) -> str:
    """The package's path or URL, if it comes from no index."""
    source = package.get("source", {})
    if source.get("type") == "legacy":  # Poetry's word for an index.
        return ""
    # pylock.toml has a table for each kind of source, and PDM's keys are in the package itself.
    table = source or package.get("vcs") or package.get("directory") or package.get("archive")
    return location_in(table or package)
