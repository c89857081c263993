"""Makes the wheels through which a bare ``pip install ds-prebuilt-ops`` brings the portable one.

Each is the index's newest loader, with requirements. docs/internals/selector.md has their order.
"""

from __future__ import annotations

import contextlib
import io
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterable
from email.parser import BytesHeaderParser
from pathlib import Path

from ..ds_prebuilt_ops.spec import requires
from ..ds_prebuilt_ops.spec.names import LOADER, PORTABLE, numbers
from ..ds_prebuilt_ops.spec.requires import PortableOffer
from ..ds_prebuilt_ops.spec.wheelfile import dist_info, write_wheel
from ..errors import FactoryError
from .interface import ConflictError, Index
from .record import Binary

ANY_REVISION = 1
"""The serial number of the metapackage that goes with any portable wheel, such as a pinned one."""
FIRST_LOADER = (0, 4)
"""Earlier ones lack the extra, and had only that metapackage."""
MAX_ROUNDS = 50

_FILENAME = re.compile(
    r"ds_prebuilt_ops-(?P<loader>[\d.]+)(?:\.post(?P<serial>\d+))?(?:-py3-none-any\.whl|\.tar\.gz)"
)


def offers_of(index: Index) -> list[PortableOffer]:
    return list(map(_offer, index.newest_portable()))


def _offer(binary: Binary) -> PortableOffer:
    return PortableOffer(binary.target.arch, binary.revision, binary.served_in_full)


def serials(filenames: Iterable[str], loader: str, suffix: str = "") -> list[int]:
    """Return the numbers of a loader's post-releases. Selectors and metapackages share them."""
    matches = (_FILENAME.fullmatch(name) for name in filenames if name.endswith(suffix))
    return [int(one["serial"]) for one in matches if one and one["serial"] and one[1] == loader]


def renew(index: Index) -> None:
    """Publish metapackages until the newest requires the portable wheels that are on offer.

    So an ordinary upgrade brings a new revision, and also takes a yanked one away.
    """
    for _round in range(MAX_ROUNDS):
        if (due := _due(index)) is None:
            return
        loader, serial, requirements = due
        data = _pack(index.read(_filename(loader)), loader, serial, requirements)
        with contextlib.suppress(ConflictError):
            index.add(_filename(loader, serial), data)
    raise FactoryError(
        "the index does not list the metapackage that was uploaded to it. If it caches its pages, "
        "wait, and then run `opfactory reindex`."
    )


def is_current(index: Index) -> bool:
    return _due(index) is None


def _due(index: Index) -> tuple[str, int, list[str]] | None:
    """Return the loader, serial number and requirements of the next one, if one is needed."""
    # In this order, whoever wins the next serial number has seen what its predecessor saw.
    filenames = index.loader_files()
    binaries, loader = index.newest_portable(), _newest_loader(filenames)
    if numbers(loader) < FIRST_LOADER or not (binaries or index.serves(PORTABLE)):
        return None
    own = serials(filenames, loader, ".whl")
    if ANY_REVISION not in own:
        return loader, ANY_REVISION, [requires.on_linux(PORTABLE), requires.deepspeed(())]
    if not binaries:
        return None
    newest = _unpack(index.read(_filename(loader, max(own))))
    metadata = newest[f"{dist_info(LOADER, f'{loader}.post{max(own)}')}/METADATA"]
    wanted = requires.of_metapackage(list(map(_offer, binaries)))
    for binary in binaries:  # A lock reads only one of a revision's wheels.
        wanted += requires.of_supplements(binary.target.arch, binary.supplements)
    if BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist") == wanted:
        return None
    return loader, max(serials(filenames, loader)) + 1, wanted


def _newest_loader(filenames: Collection[str]) -> str:
    plain = (one for one in map(_FILENAME.fullmatch, filenames) if one and not one["serial"])
    return max((one["loader"] for one in plain), key=numbers, default="0")


def _filename(loader: str, serial: int | None = None) -> str:
    return f"ds_prebuilt_ops-{loader}{f'.post{serial}' if serial else ''}-py3-none-any.whl"


def _unpack(wheel: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def _pack(plain: bytes, loader: str, serial: int, requirements: list[str]) -> bytes:
    """From the index's own loader, which a newer factory may have published."""
    version = f"{loader}.post{serial}"
    old, info = dist_info(LOADER, loader), dist_info(LOADER, version)
    files = {name.replace(old, info): data for name, data in _unpack(plain).items()}
    headers, _, description = files[f"{info}/METADATA"].decode().partition("\n\n")
    kept = [line for line in headers.splitlines() if not line.startswith("Requires-Dist:")]
    lines = [f"Version: {version}" if line.startswith("Version:") else line for line in kept]
    lines += [f"Requires-Dist: {line}" for line in requirements]
    files[f"{info}/METADATA"] = "\n".join([*lines, "", description]).encode()
    with tempfile.TemporaryDirectory() as folder:
        return write_wheel(Path(folder), LOADER, version, "py3-none-any", files).read_bytes()
