"""Joins the audited wheels of a cell's parts into its wheel, which has each file once."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from ..blueprint import Blueprint
from ..ds_prebuilt_ops.spec.filenames import wheel_tag
from ..ds_prebuilt_ops.spec.manifest import Manifest, Op
from ..ds_prebuilt_ops.spec.wheelfile import read_wheel, write_wheel
from ..project import KEYS, payload
from .audit import code_hashes


class Merger:
    def __init__(self, blueprint: Blueprint) -> None:
        self.ops: dict[str, Op] = {}
        """By key. A later part need not compile these."""
        self._blueprint = blueprint
        self._files: dict[str, bytes] = {}
        self._licences: dict[str, bytes] = {}
        self._parts: list[Manifest] = []

    def add(self, wheel: Path) -> None:
        files, target = read_wheel(wheel), self._blueprint.target
        part = Manifest.loads(files[target.manifest_path])
        self._parts.append(part)
        keys = json.loads(files.pop(f"{target.package}/{KEYS}"))
        self.ops.update(zip(keys["own"], part.ops, strict=True))
        for key in (*keys["own"], *keys["known"]):
            self.ops[key].releases.extend(part.releases)
        for name, data in files.items():
            if ".dist-info/" not in name:
                self._files[name] = data
            elif licence := name.partition(".dist-info/licenses/")[2]:
                self._licences[licence] = data

    def write(self, folder: Path) -> Path:
        blueprint, parts, ops = self._blueprint, self._parts, self._versions()
        packages = {repr(package): package for part in parts for package in part.toolchain}
        omitted = dict(blueprint.cell.omitted) | parts[-1].omitted
        manifest = replace(
            parts[-1],
            revision=blueprint.cell.revision,
            ops=ops,
            omitted={name: omitted[name] for name in omitted.keys() - {op.name for op in ops}},
            hashes=code_hashes(self._files),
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
