"""Checks that a wheel holds what its name and manifest say."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.manifest import EXCERPT, Manifest
from ..project import sbom
from .wheel import OpenWheel


def problems(wheel: OpenWheel) -> Iterator[str]:
    manifest = wheel.manifest
    expected = wheel_name(manifest.target, manifest.revision)
    if wheel.path.name != expected:
        yield f"by its manifest it should be named {expected}"
    held = {op.name for op in manifest.ops}.union(*manifest.failed.values())
    for name in manifest.inputs.get("ops", []):
        if name not in held and name not in manifest.omitted:
            yield f"the op {name} was requested, but is not in the wheel"

    for path in sorted({*manifest.files, *manifest.hashes, *wheel.libraries}):
        if path not in wheel.files:
            yield f"{path} is in the manifest, but not in the wheel"
        elif path not in manifest.hashes:
            yield f"{path} has no hash in the manifest"
        elif hashlib.sha256(wheel.files[path]).hexdigest() != manifest.hashes[path]:
            yield f"{path} does not match its hash in the manifest"
    for release in manifest.releases:
        path = f"{manifest.target.package}/{EXCERPT.format(release)}"
        if path in wheel.files and Manifest.loads(wheel.files[path]) != manifest.excerpt(release):
            yield f"{path} does not agree with the manifest"
    if not any(path.endswith(f".dist-info/{sbom.PATH}") for path in wheel.files):
        yield "its bill of materials is missing"
    if not any(".dist-info/licenses/deepspeed/LICENSE" in path for path in wheel.files):
        yield "DeepSpeed's licence is missing"
