"""Joins the audited wheels of single releases into one portable wheel, which has each file once."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from ..blueprint import Blueprint
from ..ds_prebuilt_ops.spec.filenames import wheel_tag
from ..ds_prebuilt_ops.spec.manifest import Manifest, Op
from ..ds_prebuilt_ops.spec.wheelfile import read_wheel, write_wheel
from ..project import payload, portable
from .audit import library_hashes


class Merger:
    def __init__(self, blueprint: Blueprint) -> None:
        self.ops: dict[str, Op] = {}
        """By key. A later part need not compile these."""
        self._blueprint = blueprint
        self._files: dict[str, bytes] = {}
        self._licences: dict[str, bytes] = {}
        self._parts: list[Manifest] = []

    def add(self, wheel: Path) -> None:
        files = read_wheel(wheel)
        part = Manifest.loads(files[self._blueprint.target.manifest_path])
        self._parts.append(part)
        keys = json.loads(files.pop(portable.KEYS))
        bundled = sorted(set(part.hashes) - set(part.files))
        for op in part.ops:
            own = b"".join(files[path] for path in op.files.values())
            # auditwheel has put each one's hash into its name, so no other text can be the same.
            linked = [name for name in bundled if Path(name).name.encode() in own]
            moved = {name: _by_contents(path, files[path]) for name, path in op.files.items()}
            self._files |= {moved[name]: files.pop(path) for name, path in op.files.items()}
            self.ops[keys[op.builder]] = replace(op, files=moved, releases=[], libraries=linked)
        for key in keys.values():
            self.ops[key].releases.extend(part.releases)
        for name, data in files.items():
            if ".dist-info/" not in name:
                self._files[name] = data
            elif licence := name.partition(".dist-info/licenses/")[2]:
                self._licences[licence] = data

    def write(self, folder: Path) -> Path:
        blueprint, parts = self._blueprint, self._parts
        packages = {repr(package): package for part in parts for package in part.toolchain}
        manifest = replace(
            parts[-1],
            revision=blueprint.cell.revision,
            ops=self._versions(),
            omitted=dict(blueprint.cell.omitted),
            hashes=library_hashes(self._files),
            toolchain=list(packages.values()),
            inputs=blueprint.inputs,
            releases={name: found for part in parts for name, found in part.releases.items()},
        )
        included = {name.partition("/")[0] for name in self._licences}
        files = self._files | payload.descriptions(
            blueprint.recipes, manifest, self._licences, included
        )
        target = blueprint.target
        name, tag = target.distribution, wheel_tag(target)
        return write_wheel(folder, name, str(manifest.version), tag, files)

    def _versions(self) -> list[Op]:
        """Two keys are one version where they differ in a flag that changed nothing."""
        versions: dict[str, Op] = {}
        for op in self.ops.values():
            bare = replace(op, releases=[])
            versions.setdefault(repr(bare), bare).releases.extend(op.releases)
        return list(versions.values())


def _by_contents(path: str, data: bytes) -> str:
    """It stays as deep as it was, since it finds bundled libraries by a relative path."""
    package, _, rest = path.split("/", 2)
    return f"{package}/{hashlib.sha256(data).hexdigest()[:12]}/{rest}"
