"""Gives the process a user name, where its user ID has none.

That is common in containers. torch before 2.13 puts the name in the path of a cache, and raises
without one as soon as DeepSpeed imports ``torch._dynamo``.
"""

from __future__ import annotations

import contextlib
import getpass
import os
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    supply()
    yield


def supply() -> None:
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = f"uid_{os.getuid()}"
