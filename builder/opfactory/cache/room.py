"""Keeps the cache within its limit during a build, by dropping what no build is using."""

from __future__ import annotations

import contextlib
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from ..errors import FactoryError
from . import in_use, pruning
from .store import LIMIT, MARKER, SCRATCH, Cache

_CELL = "-cell"
"""Ends the name of the scratch folder that stands for a cell which is being built."""
_CELL_BYTES = 10**9
"""More than a cell's project, its small downloads and its new objects take."""
_MOST_RESERVED = 10 * 10**9
_BEFORE_USE_LOCKS = re.compile(r"\w+-[0-9a-f]{12}")
"""How an older opfactory names its scratch folders. It does not say what it is using."""

_Say = Callable[[str], None]


@contextlib.contextmanager
def for_cell(cache: Cache, turns: Path | None, say: _Say, may_drop: bool) -> Iterator[Cache]:
    """Yield the cache as one cell uses it.

    Until its ``end_downloads``, no other cell downloads, so the room that it makes stays its own.
    """
    with contextlib.ExitStack() as downloading, contextlib.ExitStack() as building:
        if folder := cache.folder(SCRATCH) if cache.limit else turns:
            downloading.enter_context(FileLock(folder / "downloading.lock"))
        # Only a cell that took its turn may be waited for. Another may want this one's download.
        building.enter_context(cache.scratch(_CELL if cache.limit else ""))
        own = replace(cache, uses={}, end_downloads=downloading.close)
        if may_drop:
            make_room = _within_limit if cache.limit else _beside_reserve
            own = replace(own, make_room=partial(make_room, cache, say))
        building.callback(own.uses.clear)
        yield own


def _beside_reserve(cache: Cache, say: _Say, what: str, size: int) -> None:
    """Only one torch makes way for another. A disk that is full anyway is no reason to fail."""

    def shortage() -> int:
        disk = shutil.disk_usage(cache.root)
        return min(disk.total // 10, _MOST_RESERVED) + size - disk.free

    if what.startswith("torch") and not cache.has_other_hosts():
        _drop(cache, say, ["torch"], shortage)


def _within_limit(cache: Cache, say: _Say, what: str, size: int) -> None:
    def cells() -> int:
        cache.sweep(f"*{_CELL}")
        return len(list(cache.folder(SCRATCH).glob(f"*{_CELL}")))

    def shortage() -> int:
        return _used(cache) + cells() * _CELL_BYTES + size - (cache.limit or 0)

    while True:
        before = cells()
        # While other cells are at work, this one will soon need all but their torch again.
        if _drop(cache, say, ["torch"] if before > 1 else pruning.ENTRIES, shortage):
            return
        if before == 1:
            raise FactoryError(
                f"{LIMIT} is {decimal(cache.limit or 0)}, which leaves no room for {what}. "
                f"{_why_no_more(cache)} Raise it by {decimal(shortage())} or more."
            )
        say(f"waiting for other cells to end, to make room for {what}")
        while cells() >= before:
            time.sleep(1)


def _why_no_more(cache: Cache) -> str:
    if not pruning.is_the_factorys(cache):
        return f"Nothing is dropped from {cache.root}, as it held other files first."
    if _has_older_build(cache):
        return "Nothing is dropped until the older opfactory that is using the cache has ended."
    return "All that no running opfactory uses has been dropped."


def _drop(cache: Cache, say: _Say, kinds: Sequence[str], shortage: Callable[[], int]) -> bool:
    """Drop entries until nothing is short: torch first, and the longest unused first."""
    short = shortage()
    if short <= 0 or not pruning.is_the_factorys(cache) or _has_older_build(cache):
        return short <= 0
    entries = [entry for kind in kinds for entry in pruning.folders(cache.root / kind)]
    entries.sort(key=lambda path: (path.parent.name != "torch", pruning.modified(path / MARKER)))
    for entry in entries:
        with (
            contextlib.suppress(Timeout, BlockingIOError, FileNotFoundError),
            FileLock(f"{entry}.lock", timeout=0),
            in_use.alone(entry),
        ):
            short -= sum(status.st_size for _, status in pruning.files(entry))
            say(f"dropping {entry.parent.name}/{entry.name} from the cache, for room")
            pruning.remove(entry)
            if short <= 0:  # Only a guess, as others may share its files.
                pruning.remove_unshared(cache)
                short = shortage()
        if short <= 0:
            return True
    pruning.remove_unshared(cache)
    return shortage() <= 0


def _used(cache: Cache) -> int:
    blocks = {status.st_ino: status.st_blocks for _, status in pruning.files(cache.root)}
    return 512 * sum(blocks.values())


def _has_older_build(cache: Cache) -> bool:
    names = (path.name for path in cache.folder(SCRATCH).iterdir())
    return any(cache.sweep(name) for name in names if _BEFORE_USE_LOCKS.fullmatch(name))
