"""Reads the stacks in a uv.lock, a poetry.lock or a pylock.toml."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import tomli
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from .found import Found, UnclearError, applies, python_beside, text_of, with_flavour

_Package = dict[str, Any]
_NOT_A_RELEASE = {"git", "vcs", "path", "directory", "editable", "archive", "url", "file"}


def read(path: Path) -> list[Found]:
    lock = tomli.loads(text_of(path))
    version = lock.get("lock-version") or lock.get("metadata", {}).get("lock-version")
    newest = 2 if "metadata" in lock else 1
    if int(str(version or lock["version"]).partition(".")[0]) > newest:
        raise UnclearError("its format is newer than this opfactory reads. Upgrade opfactory")
    packages = [*lock.get("package", ()), *lock.get("packages", ())]
    deepspeeds, torches = (
        [one for one in packages if one["name"].lower() == name] for name in ("deepspeed", "torch")
    )
    if not deepspeeds:
        return []
    python = _python(lock, torches, python_beside(path))
    torches = [one for one in torches if _is_for(one, python)]
    if not torches:
        raise UnclearError(f"it locks no torch for Linux and Python {python}")
    return [
        Found(_release(deepspeed), python, with_flavour(torch["version"], _indexes(torch)))
        for deepspeed in deepspeeds
        for torch in torches
        if _is_for(deepspeed, python)
    ]


def _python(lock: dict[str, Any], torches: list[_Package], beside: str | None) -> str:
    """The lock tells it if it allows one Python, or has torch's wheels for only one."""
    files = str([torch.get("wheels") or torch.get("files") for torch in torches])
    minors = {int(minor) for minor in re.findall(r"-cp3(\d+)-", files)} or set(range(6, 30))
    allowed = lock.get("requires-python") or lock.get("metadata", {}).get("python-versions") or ""
    # Poetry has short forms of its own.
    allowed = re.sub(r"^~?(3\.\d+)(\.[\d*]+)?$", r"==\1.*", allowed).replace("^", ">=").strip("* ")
    try:
        specifier = SpecifierSet(f"{allowed}*" if allowed.endswith(".") else allowed)
    except InvalidSpecifier:
        specifier = SpecifierSet()
    found = [m for m in minors if any(f"3.{m}.{patch}" in specifier for patch in range(30))]
    if beside in [f"3.{minor}" for minor in found]:
        return str(beside)
    if len(found) != 1:
        raise UnclearError(
            "it does not tell the Python. Name one that it allows in .python-version"
        )
    return f"3.{found[0]}"


def _is_for(package: _Package, python: str) -> bool:
    markers = package.get("resolution-markers") or package.get("markers") or package.get("marker")
    if isinstance(markers, dict):  # Poetry's, for each group.
        markers = list(markers.values())
    return any(
        applies(one, python) for one in (markers if isinstance(markers, list) else [markers])
    )


def _indexes(package: _Package) -> list[str]:
    return [str(package.get(key)) for key in ("source", "index")]


def _release(package: _Package) -> str:
    source = package.get("source", {})
    if _NOT_A_RELEASE & {*package, *([source["type"]] if "type" in source else source)}:
        raise UnclearError("its DeepSpeed is a fork. Add it to the matrix with `git` or `path`")
    return str(package["version"])
