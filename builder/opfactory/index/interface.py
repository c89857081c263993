"""What publishing needs of an index."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Protocol

from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.names import PERSONAL
from ..errors import FactoryError, InputError
from ..verified import Verified
from .record import Binary, Record


def refuse_personal(record: Record) -> None:
    if record.binary and record.binary.revision == PERSONAL:
        raise InputError(
            f"{record.filename} was built for one environment, so no index takes it. "
            "`opfactory init` starts an index."
        )


class ConflictError(FactoryError):
    def __init__(self, filename: str) -> None:
        super().__init__(
            f"{filename} is already published with other contents, and a published file never "
            "changes. Raise `revision` in the matrix and build again."
        )


class Index(Protocol):
    has_yanks: bool

    def serves(self, project: str, version: str | None = None) -> bool:
        """Whether installers can already get a project from it, so that we need not add it."""

    def not_yanked(self) -> list[str]:
        """Name the binary wheels."""

    def binary_of(self, filename: str) -> Binary | None: ...

    def newest_portable(self) -> list[Binary]:
        """For each machine type, describe the portable wheel that installers take."""

    def loader_files(self) -> list[str]:
        """Name the loader's wheels, metapackages and selectors."""

    def read(self, filename: str) -> bytes: ...

    def before(self, target: Target, revision: int) -> Binary | None:
        """Describe the revision of a cell that this one takes the place of."""
        if revision <= 1:  # Listing a large index takes long.
            return None
        start, _, end = wheel_name(target, 0).partition("0-cp")
        pattern = re.compile(rf"{re.escape(start)}(\d+)-cp{re.escape(end)}")
        matches = filter(None, map(pattern.fullmatch, self.not_yanked()))
        names = {int(match[1]): match[0] for match in matches}
        earlier = [number for number in names if number < revision]
        return self.binary_of(names[max(earlier)]) if earlier else None

    def add(
        self,
        filename: str,
        data: bytes,
        verified: Sequence[Verified] = (),
        yanked: str | None = None,
    ) -> bool:
        """Store a file, and return whether it is new. Raises ConflictError if it would change."""

    def refresh(self, changed: Collection[str] = ()) -> None:
        """Make what was added known to installers."""

    def reindex(self) -> None:
        """Like ``refresh``, but trusting nothing that was derived before."""
