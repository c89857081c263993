"""Locks that tell which entries of the cache are being used. The kernel frees a dead build's."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterator
from pathlib import Path


class Use:
    """Any number of builds can have one for an entry. It ends when closed, or when forgotten."""

    def __init__(self, entry: Path) -> None:
        self.close = weakref.finalize(self, os.close, _lock(entry, alone=False))


@contextlib.contextmanager
def alone(entry: Path) -> Iterator[None]:
    """Keep others from using an entry. Raises BlockingIOError if one does."""
    descriptor = _lock(entry, alone=True)
    try:
        yield
    finally:
        os.close(descriptor)


def _lock(entry: Path, alone: bool) -> int:
    import fcntl  # Windows lacks it, and can still plan and serve.

    descriptor = os.open(f"{entry}.use", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
