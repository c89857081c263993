"""Keeps the wheels that are installed, since ``pip freeze`` names their files."""

from __future__ import annotations

import glob
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..cache import MARKER, file_sha256
from ..cache.pruning import INSTALLED
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..ds_prebuilt_ops.spec.filenames import supplements_beside, wheel_name
from ..ds_prebuilt_ops.spec.fit import public
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import PORTABLE_PACKAGE
from ..errors import InputError
from ..existing import Existing
from ..index.record import describe
from ..job import Job
from ..verified import Verified
from ..verify import OpenWheel, contents

_BUILT = "wheels"
"""The kind of cache entry that holds a wheel which ``install`` built, and its record."""


def keep_built(job: Job, wheel: Path, verified: list[Verified]) -> OpenWheel:
    kept = _keep(job, _BUILT, OpenWheel.read(wheel).paths)[-1]
    record = replace(describe(kept.name, kept.read_bytes())[0], verified=verified)
    kept.with_name(f"{kept.name}.json").write_bytes(record.dumps())  # `publish` reads it.
    return OpenWheel.read(kept)


def keep(job: Job, wheel: Path, manifest: Manifest) -> list[Path]:
    """Return copies of it and its supplements. Pruning by age, or for room, leaves them."""
    return _keep(job, INSTALLED, [*supplements_beside(wheel, manifest), wheel])


def files_of(job: Job, manifest: Manifest) -> list[Path]:
    """Find the wheel that an earlier run has installed, and its supplements."""
    name = glob.escape(wheel_name(manifest.target, manifest.revision))
    paths = job.cache.folder(INSTALLED).glob(f"*/{name}")
    return next((one.paths for one in _sound(paths) if one.manifest == manifest), [])


def loader(job: Job) -> Path:
    with job.cache.scratch() as scratch:
        return _keep(job, INSTALLED, [write_loader_wheel(scratch, loader_version)])[0]


def built_earlier(job: Job, found: Existing) -> Iterator[tuple[Path, Manifest]]:
    """Those that may fit, the newest first. A damaged one is passed over, and built again."""
    exact = f"*.torch.{public(found.torch.version)}.*-cp{found.python.replace('.', '')}"
    folder = job.cache.folder(_BUILT)
    paths = [path for name in (exact, PORTABLE_PACKAGE) for path in folder.glob(f"*/{name}-*.whl")]
    paths.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    return ((wheel.path, wheel.manifest) for wheel in _sound(paths))


def _sound(paths: Iterable[Path]) -> Iterator[OpenWheel]:
    for path in paths:
        try:
            wheel = OpenWheel.read(path) if path.with_name(MARKER).exists() else None
        except InputError:
            continue
        if wheel and not any(contents.problems(wheel)):
            yield wheel


def _keep(job: Job, kind: str, files: list[Path]) -> list[Path]:
    """They share an entry, which is named for the last."""
    hashes = list(map(file_sha256, files))
    folder = job.cache.root / kind / hashes[-1][:16]
    kept = [folder / path.name for path in files]
    if folder.exists() and [path.exists() and file_sha256(path) for path in kept] != hashes:
        shutil.rmtree(folder)
    job.cache.entry(kind, folder.name, lambda entry: [shutil.copy(path, entry) for path in files])
    return kept
