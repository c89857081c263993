"""Keeps a cache that a group shares usable by all its members, whatever their umask."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

_users_umask: list[int] = []


def share_as(root: Path) -> None:
    """If the group may write to the cache, it may write to all that goes into it.

    Only the umask reaches the files of pip, conda and ccache too.
    """
    if root.stat().st_mode & stat.S_IWGRP:
        _users_umask.append(os.umask(0o077))
        os.umask(_users_umask[-1] & ~0o070)


@contextlib.contextmanager
def as_the_user_set_them() -> Iterator[None]:
    """For what is written outside the cache."""
    with contextlib.ExitStack() as undo:
        if _users_umask:
            undo.callback(os.umask, os.umask(_users_umask[0]))
        yield
