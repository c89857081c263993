"""Makes the sdist through which a bare ``pip install ds-prebuilt-ops`` chooses a binary."""

from __future__ import annotations

import contextlib
import gzip
import io
import re
import tarfile
import time
from collections.abc import Callable, Iterable
from operator import attrgetter

from ..cell import AXES
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.resolver.rank import Candidate
from ..ds_prebuilt_ops.selector import catalog
from ..ds_prebuilt_ops.selector.catalog import Catalog
from ..ds_prebuilt_ops.spec import distribution, requires
from ..ds_prebuilt_ops.spec.names import BINARY, LOADER, PORTABLE, numbers
from ..errors import FactoryError
from . import metapackage
from .interface import ConflictError, Index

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


def _unpack(sdist: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(sdist)) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        return {name.partition("/")[2]: file.read() for name, file in files if file}


def _read_newest(index: Index, filenames: Iterable[str]) -> tuple[Catalog | None, dict[str, bytes]]:
    name = newest(filenames)
    files = _unpack(index.read(name)) if name else {}
    return Catalog.loads(files[catalog.FILENAME]) if files else None, files


def _has_no_choice(index: Index, old: Catalog | None, filenames: Iterable[str]) -> bool:
    """Then metapackages do it all, and no code runs in an install that succeeds."""
    if (old and not old.is_backstop) or index.serves(BINARY):
        return False
    has_metapackage = any(".post" in name and name.endswith(".whl") for name in filenames)
    return has_metapackage or index.serves(PORTABLE)


def is_current(index: Index, wheels: Iterable[Candidate]) -> bool:
    filenames = index.loader_files()
    old = _read_newest(index, filenames)[0]
    return old is None or _has_no_choice(index, old, filenames) or set(old.wheels) == set(wheels)


def renew(index: Index, list_wheels: Callable[[list[Candidate]], Iterable[Candidate]]) -> None:
    """Publish selectors until the newest one lists exactly the index's wheels.

    A published file never changes, so each new catalog is a new post-release of the loader.
    ``list_wheels`` is given the previous catalog, to spare it from reading those wheels again.
    """
    for _round in range(metapackage.MAX_ROUNDS):
        # In this order, whoever wins the next serial number has seen what its predecessor saw.
        filenames = index.loader_files()
        previous, files = _read_newest(index, filenames)
        old, has_no_choice = (
            previous or Catalog("0.post0", []),
            _has_no_choice(index, previous, filenames),
        )
        wheels = [] if has_no_choice else sorted(list_wheels(old.wheels), key=_ORDER)
        loader, _, serial = old.version.partition(".post")
        last = max([metapackage.ANY_REVISION, *metapackage.serials(filenames, loader)])
        # `yank` and `reindex` add no wheel, and a selector must not name a loader that is missing.
        may_upgrade = (not previous and not has_no_choice) or index.serves(LOADER, loader_version)
        if numbers(loader) < numbers(loader_version) and may_upgrade:
            new = Catalog(f"{loader_version}.post0", [])
            own = distribution.package_files().items()
            package = {name.replace("/", "_sdist/", 1): data for name, data in own}
        # A solver has to meet the selector before any metapackage, which brings no exact wheel.
        elif not has_no_choice and (int(serial) < last or set(old.wheels) != set(wheels)):
            # An older factory must not take a newer loader away from the index's users.
            new = Catalog(f"{loader}.post{last + 1}", wheels, metapackage.offers_of(index))
            package = {name: data for name, data in files.items() if "/" in name}
        else:
            return
        with contextlib.suppress(ConflictError):
            index.add(f"ds_prebuilt_ops-{new.version}.tar.gz", _pack(new, package))
    raise FactoryError(
        "the index does not list the selector that was uploaded to it. If it caches its pages, "
        "wait, and then run `opfactory reindex`."
    )


def _pack(listed: Catalog, package: dict[str, bytes]) -> bytes:
    version = listed.version
    # A selector's metadata promises nothing, so pip and uv run its hooks. Poetry reads only this.
    needs = [requires.deepspeed(listed.releases)]
    files = {
        "PKG-INFO": distribution.metadata(version, needs, is_static=listed.is_backstop),
        "pyproject.toml": _PYPROJECT,
        catalog.FILENAME: listed.dumps().encode(),
        **package,
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in sorted(files.items()):
            member = tarfile.TarInfo(f"ds_prebuilt_ops-{version}/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0)
