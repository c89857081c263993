"""Joins the audited wheels of a cell's parts into its wheel, which has each file once."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..blueprint import Blueprint, Part
from ..ds_prebuilt_ops.spec.filenames import wheel_tag
from ..ds_prebuilt_ops.spec.manifest import Manifest, Op
from ..ds_prebuilt_ops.spec.wheelfile import read_wheel, write_wheel
from ..errors import FactoryError
from ..project import KEYS, payload
from ..recipes import Recipes
from . import supplements
from .audit import code_hashes


class Merger:
    def __init__(self, blueprint: Blueprint) -> None:
        self._ops: dict[str, Op] = {}
        self._failures: dict[str, list[str]] = {}
        """By key: the name of an op that did not compile, and the cause."""
        self._failed: dict[str, dict[str, str]] = {}
        self._blueprint = blueprint
        self._files: dict[str, bytes] = {}
        self._others: dict[str, bytes] = {}
        self._parts: list[Manifest] = []

    def add(self, wheel: Path) -> None:
        files, target = read_wheel(wheel), self._blueprint.target
        part = Manifest.loads(files[target.manifest_path])
        self._parts.append(part)
        keys = json.loads(files.pop(f"{target.package}/{KEYS}"))
        self._ops.update(zip(keys["own"], part.ops, strict=True))
        self._failures.update(keys["failed"])
        self._failed.update(part.failed)
        for key in (*keys["own"], *keys["known"], *keys["failed"]):
            if key in self._ops:
                self._ops[key].releases.extend(part.releases)
            else:
                self._note_failure(list(part.releases), *self._failures[key])
        for name, data in files.items():
            (self._others if ".dist-info/" in name else self._files)[name] = data

    def leave_out(self, broken: Mapping[str, str]) -> None:
        """Drop the ops that have one of these files, which failed for that cause."""
        for op in self._ops.values():
            if causes := [broken[path] for path in op.files.values() if path in broken]:
                self._note_failure(op.releases, op.name, f"it fails its check: {causes[0]}")
                op.releases.clear()
        for part in self._blueprint.parts:
            self._leave_out_callers(part)
        emptied = [key for key, op in self._ops.items() if not op.releases and self._failed]
        unused = {path for key in emptied for path in self._ops.pop(key).paths}
        for path in unused.difference(*(op.paths for op in self._ops.values())):
            del self._files[path]

    def _leave_out_callers(self, part: Part) -> None:
        """An op that loads a failed one cannot serve that release either."""
        failed, recipes = self._failed.get(part.name, {}), self._blueprint.recipes
        for op in (op for op in self._ops.values() if failed and part.name in op.releases):
            needs = recipes.fix(op.name, part.name, part.cell.axes).needs
            for needed in failed.keys() & needs:
                self._note_failure([part.name], op.name, f"it loads {needed}, which is left out")
                op.releases.remove(part.name)

    def _note_failure(self, releases: list[str], name: str, cause: str) -> None:
        for release in releases:
            self._failed.setdefault(release, {}).setdefault(name, cause)

    def write(self, folder: Path) -> Path:
        blueprint, parts, ops = self._blueprint, self._parts, self._versions()
        if not ops:
            causes = (
                f"\n  - {name} of DeepSpeed {release}: {cause}"
                for release, failed in self._failed.items()
                for name, cause in failed.items()
            )
            raise FactoryError(f"no op is left for the wheel:{''.join(causes)}")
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
            shared=parts[0].shared,
            failed=self._failed,
            unknown={name: found for part in parts for name, found in part.unknown.items()},
        )
        return write_described(blueprint.recipes, manifest, self._files, self._others, folder)

    def _versions(self) -> list[Op]:
        """Two keys are one version where they differ in a flag that changed nothing."""
        versions: dict[str, Op] = {}
        for op in self._ops.values():
            bare = replace(op, releases=[])
            versions.setdefault(repr(bare), bare).releases.extend(op.releases)
        return list(versions.values())


def write_described(
    recipes: Recipes,
    manifest: Manifest,
    files: dict[str, bytes],
    others: dict[str, bytes],
    folder: Path,
) -> Path:
    """Write a wheel of these files, and any supplements. ``others`` has its licences."""
    named = ((name.partition(".dist-info/licenses/")[2], data) for name, data in others.items())
    licences = {name: data for name, data in named if name}
    included, target = {name.partition("/")[0] for name in licences}, manifest.target

    def write(manifest: Manifest, files: dict[str, bytes]) -> Path:
        files = files | payload.descriptions(recipes, manifest, licences, included)
        name, version = target.distribution, str(manifest.version)
        return write_wheel(folder, name, version, wheel_tag(target), files)

    manifest, files = supplements.rejoined(manifest, files)
    wheel = write(manifest, files)
    if groups := supplements.plan(wheel, manifest, recipes.portable.largest_file_mb * 1e6):
        return write(*supplements.split(manifest, files, groups, licences, folder))
    return wheel
