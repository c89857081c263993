"""Whether the installed DeepSpeed has the C++ and CUDA sources that a wheel was compiled from."""

from __future__ import annotations

import functools
import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..spec.environment import DeepSpeed, Environment
from ..spec.fit import Difference, Target, differences
from ..spec.manifest import Manifest, Op


def wheel_differences(manifest: Manifest, environment: Environment) -> list[Difference]:
    """A wheel that lists each op's sources is judged op by op, as each is loaded.

    An older one has one hash for all of them, and is held to that.
    """
    if all(op.sources for op in manifest.ops):
        target = replace(manifest.target, deepspeed_fingerprint=None, deepspeed_builders=None)
        found = differences(target, environment)
        if not (found or manifest.serves_python(environment.python)):
            return [Difference("Python", " or ".join(manifest.pythons), environment.python)]
        return found
    return differences(replace(manifest.target, deepspeed_is_release=False), environment)


def sha256_of(path: str | Path) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return None


def changed_file(
    op: Op,
    target: Target,
    deepspeed: DeepSpeed | None,
    sha256: Callable[[str], str | None] = sha256_of,
) -> Path | None:
    """Return a source that was edited or removed, or a new header that a compiler would read."""
    if deepspeed is None or deepspeed.folder is None:
        return None
    for name, wanted in op.sources.items():
        if sha256(f"{deepspeed.folder}/{name}") != wanted:
            return deepspeed.folder / name
    for name in _namesakes(op) if op.absent is None else op.absent:
        if not os.path.isfile(f"{deepspeed.folder}/{name}"):
            continue
        # A namesake may have been there all along, and then the sources as a whole are the same.
        if op.absent is not None or deepspeed.fingerprint != target.deepspeed_fingerprint:
            return deepspeed.folder / name
    return None


def nearest_change(versions: list[Op], target: Target, deepspeed: DeepSpeed | None) -> Path | None:
    """Return a file in which an op differs from a wheel's most similar version of it."""
    folder, sha256 = deepspeed and deepspeed.folder, functools.cache(sha256_of)
    if not (folder and versions):
        return None
    nearest = min(
        versions, key=lambda op: sum(sha256(folder / n) != one for n, one in op.sources.items())
    )
    return changed_file(nearest, target, deepspeed)


def _namesakes(op: Op) -> list[str]:
    """An older wheel lists no absent paths. Take each header's name in each of its folders."""
    folders = {os.path.dirname(name) for name in op.sources}
    headers = {os.path.basename(name) for name in op.sources if not name.endswith((".cpp", ".cu"))}
    return sorted({f"{folder}/{name}" for folder in folders for name in headers} - set(op.sources))


def has_other_builders(manifest: Manifest, deepspeed: DeepSpeed | None) -> bool:
    """Whether DeepSpeed's builders, which choose the flags, differ from those of the wheel."""
    known = [release["builders_fingerprint"] for release in manifest.releases.values()]
    known += [manifest.builders_fingerprint] if manifest.builders_fingerprint else []
    return bool(known and deepspeed and deepspeed.builders not in (None, *known))
