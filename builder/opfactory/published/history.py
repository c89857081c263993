"""The revisions that an index has of each cell, and the ops in them."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Mapping
from functools import cached_property

from ..cache import digest
from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import PORTABLE_PACKAGE
from ..index import StaticIndex
from ..index.record import Record

_REVISION = re.compile(r"\d+(?=-cp3\d+-[^-]+-[^-]+\.whl$)")

OpsByRelease = dict[str, set[str]]
"""For each DeepSpeed release of a wheel, a hash of the code of each of its ops."""


class History:
    """It lists the index once, since that takes long on a large one."""

    def __init__(self, index: StaticIndex) -> None:
        self.index = index

    def of(self, target: Target) -> dict[int, Record]:
        """Return a cell's wheels by revision, from the oldest."""
        names = sorted(self._names.get(wheel_name(target, 0), {}).items())
        return {number: record for number, name in names if (record := self.index.record(name))}

    def portable_releases(self) -> set[str]:
        """Return those of each machine type's newest portable wheel that is not yanked."""
        found: set[str] = set()
        for cell, names in self._names.items():
            for number in sorted(names, reverse=True) if cell.startswith(PORTABLE_PACKAGE) else ():
                record = self.index.record(names[number])
                if record and record.binary and record.yanked is None:
                    found.update(record.binary.releases)
                    break
        return found

    def ops_in(self, record: Record, target: Target) -> OpsByRelease:
        return ops_of(manifest_in(self.index.read(record.filename), target))

    def with_yanked_ops(self, ops: OpsByRelease, target: Target) -> set[str]:
        """Name the releases that have all of what a yank took away from some release.

        A yank does not say which op was bad. It was none that the index still offers, and a
        change to any of the others may be its repair.
        """
        wheels = self.of(target)
        yanked = [self.ops_in(one, target) for one in wheels.values() if one.yanked is not None]
        offered = newest_offered(wheels) if yanked else None
        cleared = set().union(*self.ops_in(offered, target).values()) if offered else set()
        taken = [own - cleared for wheel in yanked for own in wheel.values()]
        return {release for release, own in ops.items() if any(one and one <= own for one in taken)}

    @cached_property
    def _names(self) -> dict[str, dict[int, str]]:
        found: dict[str, dict[int, str]] = {}
        for name in self.index.filenames():
            if number := revision_in(name):
                found.setdefault(_REVISION.sub("0", name), {})[number] = name
        return found


def revision_in(filename: str) -> int | None:
    number = _REVISION.search(filename)
    return int(number[0]) if number else None


def newest_offered(wheels: Mapping[int, Record]) -> Record | None:
    offered = [one for one in wheels.values() if one.is_offered and one.yanked is None]
    return offered[-1] if offered else None


def manifest_in(wheel: bytes, target: Target) -> Manifest:
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        return Manifest.loads(archive.read(target.manifest_path))


def ops_of(manifest: Manifest) -> OpsByRelease:
    found: OpsByRelease = {}
    for op in manifest.ops:
        paths = (*op.files.values(), *op.libraries, *manifest.shared)
        code = digest([op.name, sorted(manifest.hashes.get(path, path) for path in paths)])
        for release in op.releases or [manifest.target.deepspeed]:
            found.setdefault(release, set()).add(code)
    return found
