"""Whether the installed DeepSpeed has the C++ and CUDA sources that a wheel was compiled from."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path

from ..spec.environment import DeepSpeed, Environment
from ..spec.fit import Difference, differences
from ..spec.manifest import Manifest, Op


def wheel_differences(manifest: Manifest, environment: Environment) -> list[Difference]:
    """A wheel that lists each op's sources is judged op by op, as each is loaded.

    An older one has one hash for all of them, and is held to that.
    """
    if all(op.sources for op in manifest.ops):
        return differences(replace(manifest.target, deepspeed_fingerprint=None), environment)
    return differences(replace(manifest.target, deepspeed_is_release=False), environment)


def changed_file(op: Op, deepspeed: DeepSpeed | None) -> Path | None:
    if deepspeed and deepspeed.folder:
        for name, sha256 in op.sources.items():
            if not has_hash(deepspeed.folder / name, sha256):
                return deepspeed.folder / name
    return None


def has_hash(path: Path, sha256: str) -> bool:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() == sha256
    except OSError:
        return False
