"""Keeps the wheels that are installed, since ``pip freeze`` names their files."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..cache import MARKER, file_sha256
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..ds_prebuilt_ops.spec.fit import public
from ..ds_prebuilt_ops.spec.names import PORTABLE_PACKAGE
from ..errors import InputError
from ..existing import Existing
from ..index.record import describe
from ..job import Job
from ..provision import pip
from ..verified import Verified
from ..verify import OpenWheel, contents

_BUILT, _OTHERS = "wheels", "installed"
"""Kinds of cache entry. One that ``install`` has built has its record too."""
REQUIREMENTS = "requirements.txt"
_HEADING = "# From opfactory install --wheelhouse.\n"


def keep_built(job: Job, wheel: Path, verified: list[Verified]) -> OpenWheel:
    kept = _keep(job, _BUILT, wheel)
    record = replace(describe(kept.name, kept.read_bytes())[0], verified=verified)
    kept.with_name(f"{kept.name}.json").write_bytes(record.dumps())  # `publish` reads it.
    return OpenWheel.read(kept)


def keep(job: Job, wheel: OpenWheel) -> OpenWheel:
    return replace(wheel, path=_keep(job, _OTHERS, wheel.path))


def loader(job: Job) -> Path:
    with job.cache.scratch() as scratch:
        return _keep(job, _OTHERS, write_loader_wheel(scratch, loader_version))


def built_earlier(job: Job, found: Existing, portable: bool) -> Iterator[OpenWheel]:
    """The newest first. A damaged one is passed over, and built again."""
    exact = f"*.torch.{public(found.torch.version)}.*-cp{found.python.replace('.', '')}"
    paths = job.cache.folder(_BUILT).glob(f"*/{PORTABLE_PACKAGE if portable else exact}-*.whl")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
        try:
            wheel = OpenWheel.read(path) if path.with_name(MARKER).exists() else None
        except InputError:
            continue
        if wheel and not any(contents.problems(wheel)):
            yield wheel


def check_wheelhouse(folder: Path) -> None:
    requirements = folder / REQUIREMENTS
    if requirements.exists() and not requirements.read_bytes().startswith(_HEADING.encode()):
        raise InputError(f"{requirements} is not opfactory's. Give --wheelhouse another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder}: {error.strerror}. Name another folder.") from error


def fill_wheelhouse(folder: Path, wheels: Sequence[Path]) -> list[Path]:
    lines = (
        f"{pin['name']}=={pin['version']} --hash=sha256:{pin['sha256']}\n"
        for pin in map(pip.pin, wheels)
    )
    copies = [Path(shutil.copyfile(wheel, folder / wheel.name)) for wheel in wheels]
    (folder / REQUIREMENTS).write_text(_HEADING + "".join(lines))
    return copies


def _keep(job: Job, kind: str, wheel: Path) -> Path:
    sha256 = file_sha256(wheel)
    kept = job.cache.root / kind / sha256[:16] / wheel.name
    if kept.exists() and file_sha256(kept) != sha256:
        shutil.rmtree(kept.parent)
    job.cache.entry(kind, sha256[:16], lambda entry: shutil.copy(wheel, entry))
    return kept
