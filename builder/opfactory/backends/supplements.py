"""Moves device code into further wheels, where a portable wheel would be too large for an index.

Each supplement has a folder of its own. If two distributions could own one path, an upgrade of
either might remove the other's file.
"""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..cache import digest
from ..ds_prebuilt_ops.spec.filenames import wheel_tag
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import SUPPLEMENT_PACKAGE, supplement_name
from ..ds_prebuilt_ops.spec.wheelfile import dist_info, write_wheel
from ..project import metadata
from .audit import code_hashes

_FULL = 0.98
"""Of the limit. The rest is for licences, and for lists of files that grow with the move."""

_Files = dict[str, bytes]


def plan(wheel: Path, manifest: Manifest, limit: float) -> list[list[str]]:
    """Return the libraries of each supplement that keeps a wheel within ``limit`` bytes."""
    left = wheel.stat().st_size
    if left <= limit:
        return []
    with zipfile.ZipFile(wheel) as archive:
        movable = {path for op in manifest.ops if op.gpu_arch for path in op.libraries}
        sizes = {path: archive.getinfo(path).compress_size for path in sorted(movable)}
    room = limit * _FULL
    groups: list[list[str]] = []
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if left <= room:
            break
        fitting = (one for one in groups if sum(sizes[held] for held in (*one, path)) <= room)
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(path)
        left -= sizes[path]
    return groups


def split(
    manifest: Manifest, files: _Files, groups: list[list[str]], licences: _Files, folder: Path
) -> tuple[Manifest, _Files]:
    """Write a supplement of each group. Return what is left for the wheel itself."""
    versions = []
    for number, group in enumerate(groups, 1):
        name = supplement_name(number)
        package = name.replace("-", "_")
        manifest, files = _moved(manifest, files, dict.fromkeys(group, package))
        own = {path: files.pop(path) for path in list(files) if path.startswith(f"{package}/")}
        # It goes by the contents alone, so a later revision can require the same file.
        contents = [code_hashes(own), {path: text.hex() for path, text in licences.items()}]
        version = f"1.{int(digest(contents)[:12], 16)}"
        info = dist_info(name, version)
        own |= {f"{info}/licenses/{path}": text for path, text in licences.items()}
        own[f"{info}/METADATA"] = metadata.of_supplement(name, version, list(licences))
        own[f"{package}/__init__.py"] = b'"""Device code of ds_prebuilt_ops_portable."""\n'
        write_wheel(folder, name, version, wheel_tag(manifest.target), own)
        versions.append(version)
    return replace(manifest, supplements=versions), files


def rejoined(manifest: Manifest, files: _Files) -> tuple[Manifest, _Files]:
    """Undo ``split``, for a wheel that is made from another one's files."""
    apart = [path for path in files if path.startswith(SUPPLEMENT_PACKAGE)]
    folders = dict.fromkeys(apart, f"{manifest.target.package}.libs")
    return _moved(replace(manifest, supplements=[]), files, folders)


def _moved(
    manifest: Manifest, files: _Files, folders: Mapping[str, str]
) -> tuple[Manifest, _Files]:
    def place(path: str) -> str:
        return f"{folders[path]}/{PurePosixPath(path).name}" if path in folders else path

    ops = [replace(op, libraries=list(map(place, op.libraries))) for op in manifest.ops]
    hashes = {place(path): sha256 for path, sha256 in manifest.hashes.items()}
    return replace(manifest, ops=ops, hashes=hashes), {place(one): files[one] for one in files}
