"""The record beside each file on an index: what is known of it, and what may change later."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..cell import AXES
from ..ds_prebuilt_ops.spec.filenames import supplement_names
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.manifest import Manifest, from_fields
from ..ds_prebuilt_ops.spec.names import MANIFEST_PATH, PORTABLE_MANIFEST_PATH, numbers
from ..errors import InputError
from ..verified import Verified

FORMAT = 1
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""What reading a damaged record may raise."""


@dataclass(frozen=True)
class Binary:
    """The part of a manifest that an index needs, so that it never opens a wheel twice."""

    cell: Target
    """Its target. The name is that of the stored key."""
    revision: int
    ops: list[str]
    gpu_arch: list[str]
    inputs: dict[str, Any]
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    unknown: dict[str, list[str]] = field(default_factory=dict)
    served: dict[str, list[str]] = field(default_factory=dict)
    """For a portable wheel, each op's releases. Early records lack it until they are reindexed."""
    supplements: list[str] = field(default_factory=list)

    @property
    def target(self) -> Target:
        return self.cell

    @property
    def axes(self) -> dict[str, str]:
        axes = {axis: getattr(self.cell, axis) for axis in AXES}
        return axes | {"deepspeed": ",".join(self.releases) or self.cell.deepspeed}

    @property
    def releases(self) -> list[str]:
        """Those of DeepSpeed that a portable wheel was built from."""
        return list(self.inputs.get("deepspeed", ()))

    @property
    def supplement_files(self) -> list[str]:
        return supplement_names(self.cell, self.supplements)

    @property
    def served_in_full(self) -> list[str]:
        """The releases that it has ops for, and of which none was left out."""
        with_ops = {one for releases in self.served.values() for one in releases}
        served = (one for one in self.releases if one in with_ops or not self.served)
        return [release for release in served if not self.failed.get(release)]


@dataclass(frozen=True)
class GpuRun:
    """What ``selftest`` found on a node with this GPU."""

    gpu: str
    passed: list[str]
    failed: list[str]


@dataclass(frozen=True)
class Record:
    filename: str
    project: str
    version: str
    sha256: str
    size: int
    requires_python: str | None
    metadata_sha256: str | None
    binary: Binary | None = None
    verified: list[Verified] = field(default_factory=list)
    yanked: str | None = None
    """The reason, which may be empty, once it is yanked."""
    gpu_runs: list[GpuRun] = field(default_factory=list)
    uploaded: str | None = None
    """When it came onto this index, in UTC, as PEP 700 writes it."""
    stored: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The JSON that it was read from. A later factory's keys in that are written again."""

    @property
    def is_offered(self) -> bool:
        """A binary wheel that was copied in by hand is on no page until it has been verified."""
        return self.binary is None or bool(self.verified)

    def to_json(self) -> dict[str, Any]:
        # Not asdict(), whose deep copies take seconds on an index of thousands of wheels.
        binary = self.binary and {**vars(self.binary), "cell": vars(self.binary.target)}
        rows = {key: [vars(row) for row in getattr(self, key)] for key in ("verified", "gpu_runs")}
        own = {"format": FORMAT, **vars(self), "binary": binary, **rows}
        return dict(_overlay(own.pop("stored"), own))

    def dumps(self) -> bytes:
        return json.dumps(self.to_json(), indent=1).encode()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Record:
        check_format(data, f"the record of {data.get('filename', 'a file')}")
        binary = data["binary"]
        if binary:
            binary = from_fields(Binary, {**binary, "cell": from_fields(Target, binary["cell"])})
        verified = [from_fields(Verified, row) for row in data["verified"]]
        runs = [from_fields(GpuRun, row) for row in data.get("gpu_runs", ())]
        own = {**data, "binary": binary, "verified": verified, "gpu_runs": runs, "stored": data}
        if own.get("yanked"):  # An earlier release stored any bytes that a shell gave it.
            own["yanked"] = own["yanked"].encode(errors="backslashreplace").decode()
        record = from_fields(cls, own)
        names = (record.filename, record.project, record.version, record.sha256)
        if not all(isinstance(name, str) and name.isascii() for name in names):
            raise TypeError("a name is not text")
        return record

    @classmethod
    def loads(cls, data: bytes) -> Record | None:
        """Return None for a damaged record."""
        try:
            return cls.from_json(json.loads(data))
        except DAMAGE:
            return None


def taken_portable(records: Iterable[Record]) -> list[tuple[Record, Binary]]:
    """For each machine type, the portable wheel that installers take."""
    offered = [
        (record, record.binary)
        for record in records
        if record.binary and record.binary.target.is_portable
        if record.is_offered and record.yanked is None
    ]
    offered.sort(key=lambda wheel: wheel[1].revision)
    newest = {binary.target.arch: (record, binary) for record, binary in offered}
    return [newest[arch] for arch in sorted(newest, reverse=True)]


def _overlay(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _overlay(old.get(key), value) for key, value in new.items()}
    return new


def check_format(data: dict[str, Any], what: str) -> None:
    """Refuse what a newer factory wrote, which must not be taken for damage and written over."""
    if data["format"] > FORMAT:
        raise InputError(
            f"{what} has format {data['format']}, but this opfactory reads only up to format "
            f"{FORMAT}. Upgrade opfactory."
        )


def describe(filename: str, data: bytes) -> tuple[Record, bytes | None]:
    """Return the record of a wheel or an sdist, and for a wheel its core metadata."""
    try:
        metadata, manifest = (
            _read_wheel(data) if filename.endswith(".whl") else (_read_sdist(data), None)
        )
        headers = BytesHeaderParser().parsebytes(metadata)
        project = canonicalize_name(headers["Name"], validate=True)
        Version(headers["Version"])  # It goes into commands that people paste into a shell.
    except Exception as error:  # Each layer of a damaged archive has errors of its own.
        raise InputError(
            f"{filename} is not a readable wheel ({error}). Remove or replace it."
        ) from error
    # An sdist's metadata is not what a build of it declares, so installers must not be given it.
    served = metadata if filename.endswith(".whl") else None
    record = Record(
        filename=filename,
        project=project,
        version=headers["Version"],
        sha256=hashlib.sha256(data).hexdigest(),
        size=len(data),
        requires_python=headers["Requires-Python"],
        metadata_sha256=hashlib.sha256(served).hexdigest() if served else None,
        binary=_summary(manifest) if manifest else None,
    )
    return record, served


def _summary(manifest: Manifest) -> Binary:
    ops = sorted({op.name for op in manifest.ops})
    served: dict[str, set[str]] = {}
    for op in manifest.ops:
        if op.releases:
            served.setdefault(op.name, set()).update(op.releases)
    return Binary(
        manifest.target,
        manifest.revision,
        ops,
        manifest.gpu_arch,
        manifest.inputs,
        manifest.failed,
        manifest.unknown,
        {name: sorted(served[name], key=numbers) for name in sorted(served)},
        manifest.supplements,
    )


def _read_wheel(data: bytes) -> tuple[bytes, Manifest | None]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        (metadata,) = (
            name for name in names if name.endswith(".dist-info/METADATA") and name.count("/") == 1
        )
        path = next(
            (path for path in (MANIFEST_PATH, PORTABLE_MANIFEST_PATH) if path in names), None
        )
        return archive.read(metadata), Manifest.loads(archive.read(path)) if path else None


def _read_sdist(data: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        member = next(member for member in archive if member.name.partition("/")[2] == "PKG-INFO")
        file = archive.extractfile(member)
        return file.read() if file else b""
