"""Adds the ops that a fork has changed to a portable wheel that has its others."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .. import __version__
from ..backends.audit import code_hashes
from ..backends.merge import write_described
from ..ds_prebuilt_ops.spec.manifest import FORK_MARK, Manifest
from ..ds_prebuilt_ops.spec.wheelfile import dist_info
from ..existing import Existing
from ..recipes import Recipes
from ..verify import OpenWheel
from . import target
from .reuse import Candidate


def takes_grafts(manifest: Manifest, cuda: str) -> bool:
    """A wheel's ops share the stand-in's state, so they must all be of one factory."""
    is_same_toolkit = cuda in ("cpu", manifest.target.cuda)
    return manifest.inputs.get("factory") == __version__ and is_same_toolkit


def write(recipes: Recipes, found: Existing, base: Candidate, new: OpenWheel, folder: Path) -> Path:
    """The versions that an earlier state of the fork had of those ops are dropped."""
    old, added = base.manifest, new.manifest
    names = {op.name for op in added.ops}
    ops = [
        op
        for op in old.ops
        if op.name not in names or not all(FORK_MARK in release for release in op.releases)
    ]
    ops += added.ops
    used = {release for op in ops for release in op.releases}
    every = new.files | _files_of(found, base)
    unused = {path for op in old.ops for path in op.paths}.difference(*(op.paths for op in ops))
    unused |= set(added.shared) - set(old.shared)
    files = {name: every[name] for name in (old.hashes | added.hashes) if name not in unused}
    packages = {repr(package): package for package in (*old.toolchain, *added.toolchain)}
    releases = {name: one for name, one in (old.releases | added.releases).items() if name in used}
    own = {"ops": sorted({*old.inputs["ops"], *names}), "forks": added.inputs["forks"]}
    manifest = replace(
        old,
        revision=added.revision,
        gpu_arch=added.gpu_arch or old.gpu_arch,
        ops=ops,
        omitted={name: why for name, why in old.omitted.items() if name not in names},
        hashes=code_hashes(files),
        toolchain=list(packages.values()),
        inputs=old.inputs | own,
        releases=releases,
        failed={
            release: left
            for release, failed in old.failed.items()
            if (left := {name: why for name, why in failed.items() if name not in names})
        },
    )
    return write_described(recipes, manifest, files, every, folder)


def _files_of(found: Existing, base: Candidate) -> dict[str, bytes]:
    if base.wheel:
        return OpenWheel.read(base.wheel).files
    manifest = base.manifest
    root = next(one.root for one in target.installed_wheels(found) if one.manifest == manifest)
    info = root / dist_info(manifest.target.distribution, str(manifest.version))
    paths = [*(root / name for name in manifest.hashes), *info.glob("licenses/**/*")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}
