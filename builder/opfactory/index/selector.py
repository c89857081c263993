"""Makes the sdist through which a bare ``pip install ds-prebuilt-ops`` chooses a binary."""

from __future__ import annotations

import contextlib
import gzip
import io
import re
import tarfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter

from ..cell import AXES
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.resolver.rank import Candidate
from ..ds_prebuilt_ops.selector import catalog
from ..ds_prebuilt_ops.selector.catalog import Catalog
from ..ds_prebuilt_ops.spec import distribution
from ..ds_prebuilt_ops.spec.names import BINARY, LOADER, PORTABLE, numbers
from ..errors import FactoryError
from .interface import ConflictError, Index
from .record import Record

METAPACKAGE_SERIAL = 1
"""No selector has this number. It is that of the wheel which requires the portable one, so a solver
tries that wheel after the selectors, and before the backstop."""

_MAX_ROUNDS = 50
_ORDER = attrgetter(*(f"cell.{axis}" for axis in AXES), "revision")
_FILENAME = re.compile(r"ds_prebuilt_ops-(?P<loader>[\d.]+)\.post(?P<serial>\d+)\.tar\.gz")
# The loader's files go under another name: an installed loader's hook has imported the usual one.
_PYPROJECT = b"""\
[build-system]
requires = []
build-backend = "ds_prebuilt_ops_sdist.selector.backend"
backend-path = ["."]
"""


class Pace:
    """When a long run makes a selector: after its 1st, 4th, 16th... wheel, or after a pause.

    The pause grows with the run, from an hour to a day.

    A selector can never be removed, and a server without yanks has installers try each in turn.
    """

    def __init__(self) -> None:
        self.is_behind = False
        self._count, self._next, self._last = 0, 1, time.monotonic()
        self._start = self._last

    def is_due(self) -> bool:
        """Count one more change to the index."""
        self._count += 1
        pause = min(max((self._last - self._start) / 2, 3600), 86400)
        self.is_behind = self._count < self._next and time.monotonic() - self._last < pause
        if not self.is_behind:
            self._next, self._last = self._count * 4, time.monotonic()
        return not self.is_behind


def newest(filenames: Iterable[str]) -> str | None:
    return max(filter(_FILENAME.fullmatch, filenames), key=numbers, default=None)


def with_superseded_yanked(records: list[Record]) -> list[Record]:
    """Keep solvers from trying each older selector in turn. A frozen pin still finds its own."""
    current = newest(record.filename for record in records)

    def is_superseded(filename: str) -> bool:
        match = _FILENAME.fullmatch(filename)
        return match is not None and match["serial"] != "0" and filename != current

    reason = "a newer list of wheels exists; this one still works"
    return [
        replace(record, yanked=reason) if is_superseded(record.filename) else record
        for record in records
    ]


def _unpack(sdist: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(sdist)) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        return {name.partition("/")[2]: file.read() for name, file in files if file}


def wheels_in(sdist: bytes | None) -> list[Candidate] | None:
    return Catalog.loads(_unpack(sdist)[catalog.FILENAME]).wheels if sdist else None


def renew(
    index: Index,
    read_newest: Callable[[], bytes | None],
    list_wheels: Callable[[list[Candidate]], Iterable[Candidate]],
) -> None:
    """Publish selectors until the newest one lists exactly the index's wheels.

    A published file never changes, so each new catalog is a new post-release of the loader.
    ``list_wheels`` is given the previous catalog, to spare it from reading those wheels again.
    """
    for _round in range(_MAX_ROUNDS):
        # In this order, whoever wins the next serial number has seen what its predecessor saw.
        previous = read_newest()
        files = _unpack(previous) if previous else {}
        old = Catalog.loads(files[catalog.FILENAME]) if files else Catalog("0.post0", [])
        wheels = sorted(list_wheels(old.wheels), key=_ORDER)
        if previous is None and index.serves(PORTABLE) and not index.serves(BINARY):
            return  # There is nothing to choose, so no code need run at install time.
        loader, _, serial = old.version.partition(".post")
        # `yank` and `reindex` add no wheel, and a selector must not name a loader that is missing.
        may_upgrade = previous is None or index.serves(LOADER, loader_version)
        if numbers(loader) < numbers(loader_version) and may_upgrade:
            version, wheels = f"{loader_version}.post0", []
            own = distribution.package_files().items()
            package = {name.replace("/", "_sdist/", 1): data for name, data in own}
        elif old.is_backstop or set(old.wheels) != set(wheels):
            # An older factory must not take a newer loader away from the index's users.
            version = f"{loader}.post{max(int(serial), METAPACKAGE_SERIAL) + 1}"
            package = {name: data for name, data in files.items() if "/" in name}
        else:
            return
        with contextlib.suppress(ConflictError):
            text = Catalog(version, wheels).dumps().encode()
            index.add(f"ds_prebuilt_ops-{version}.tar.gz", _pack(version, text, package))
    raise FactoryError(
        "the index does not list the selector that was uploaded to it. If it caches its pages, "
        "wait, and then run `opfactory reindex`."
    )


def _pack(version: str, wheels: bytes, package: dict[str, bytes]) -> bytes:
    files = {
        # Metadata 2.1 promises nothing about requirements, so installers run its hooks.
        "PKG-INFO": distribution.metadata(version),
        "pyproject.toml": _PYPROJECT,
        catalog.FILENAME: wheels,
        **package,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in sorted(files.items()):
            member = tarfile.TarInfo(f"ds_prebuilt_ops-{version}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0)
