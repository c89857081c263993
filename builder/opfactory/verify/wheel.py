"""A binary wheel, read into memory for checking."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..ds_prebuilt_ops.errors import ManifestError
from ..ds_prebuilt_ops.spec.filenames import supplements_beside
from ..ds_prebuilt_ops.spec.manifest import Manifest, leaves_its_folder
from ..ds_prebuilt_ops.spec.names import MANIFEST_PATH, PORTABLE_MANIFEST_PATH
from ..ds_prebuilt_ops.spec.wheelfile import read_wheel
from ..errors import FactoryError, InputError

MAX_BYTES = 8 << 30
"""Unpacked."""


class VerificationError(FactoryError):
    def __init__(self, message: str, broken: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.broken = broken or {}
        """The files of ops that failed to load or to run, with the cause."""


@dataclass(frozen=True)
class OpenWheel:
    path: Path
    manifest: Manifest
    files: dict[str, bytes]
    """With those of its supplements."""

    @classmethod
    def read(cls, path: Path) -> OpenWheel:
        fix = "Name a binary wheel that `opfactory build` made."
        files = _files_of(path, fix)
        text = files.get(MANIFEST_PATH, files.get(PORTABLE_MANIFEST_PATH))
        if text is None:
            raise InputError(f"{path} has no {MANIFEST_PATH}. {fix}")
        try:
            manifest = Manifest.loads(text)
        except ManifestError as error:
            raise InputError(
                f"{path}: {error.cause} Build it again, or upgrade opfactory."
            ) from error
        for supplement in supplements_beside(path, manifest):
            more = _files_of(supplement, f"{path.name} requires it, so copy the two together.")
            files |= {name: data for name, data in more.items() if ".dist-info/" not in name}
        return cls(path, manifest, files)

    @property
    def paths(self) -> list[Path]:
        """All that has to be installed: its supplements, and itself."""
        return [*supplements_beside(self.path, self.manifest), self.path]

    @property
    def libraries(self) -> dict[str, bytes]:
        return {name: data for name, data in self.files.items() if data.startswith(b"\x7fELF")}

    def reject(self, problems: Iterable[str], broken: dict[str, str] | None = None) -> None:
        """Raise VerificationError if there are any problems."""
        listed = "".join(f"\n  - {problem}" for problem in problems)
        if listed:
            raise VerificationError(f"{self.path.name} failed verification:{listed}", broken)


def _files_of(path: Path, fix: str) -> dict[str, bytes]:
    try:
        _check_members(path)
        return read_wheel(path)
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read {path} as a wheel: {error}. {fix}") from error


def _check_members(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        for name in filter(leaves_its_folder, archive.namelist()):
            raise ValueError(f"{name} would be unpacked outside its folder")
