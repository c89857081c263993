"""Joins the audited wheels of single releases into one portable wheel, which has each file once."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..blueprint import Blueprint
from ..ds_prebuilt_ops.spec.filenames import wheel_tag
from ..ds_prebuilt_ops.spec.manifest import Manifest, Op
from ..ds_prebuilt_ops.spec.wheelfile import dist_info, read_wheel, write_wheel
from ..project import metadata, sbom
from .audit import library_hashes


def merge(blueprint: Blueprint, wheels: Sequence[Path], folder: Path) -> Path:
    target = blueprint.target
    files: dict[str, bytes] = {}
    versions: dict[str, Op] = {}
    manifests = []
    for wheel in wheels:
        own = read_wheel(wheel)
        manifests.append(part := Manifest.loads(own[target.manifest_path]))
        for op in part.ops:
            moved = {name: _by_contents(path, own[path]) for name, path in op.files.items()}
            own |= {moved[name]: own[path] for name, path in op.files.items()}
            version = replace(op, files=moved)
            versions.setdefault(repr(version), replace(version, releases=[])).releases.extend(
                part.releases
            )
        replaced = {path for op in part.ops for path in op.files.values()}
        files |= {name: data for name, data in own.items() if name not in replaced}

    packages = {repr(package): package for part in manifests for package in part.toolchain}
    manifest = replace(
        manifests[-1],
        ops=list(versions.values()),
        omitted=dict(blueprint.cell.omitted),
        hashes=library_hashes(files),
        toolchain=list(packages.values()),
        inputs=blueprint.inputs,
        releases={name: found for part in manifests for name, found in part.releases.items()},
    )
    info = dist_info(target.distribution, str(manifest.version))
    licences = [name.partition("/licenses/")[2] for name in files if "-info/licenses/" in name]
    included = {name.partition("/")[0] for name in licences}
    files |= {
        target.manifest_path: manifest.dumps().encode(),
        f"{info}/METADATA": metadata.core_metadata(manifest, licences, blueprint.recipes),
        f"{info}/{sbom.PATH}": sbom.document(manifest, included),
    }
    return write_wheel(folder, target.distribution, str(manifest.version), wheel_tag(target), files)


def _by_contents(path: str, data: bytes) -> str:
    """It stays as deep as it was, since it finds bundled libraries by a relative path."""
    package, _, rest = path.split("/", 2)
    return f"{package}/{hashlib.sha256(data).hexdigest()[:12]}/{rest}"
