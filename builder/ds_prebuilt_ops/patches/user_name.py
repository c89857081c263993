"""Gives the process a user name, where its user ID has none.

That is common in containers. torch before 2.13 puts the name in the path of a cache, and raises
without one as soon as DeepSpeed imports ``torch._dynamo``.
"""

from __future__ import annotations

import contextlib
import os
import pwd
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    supply()
    yield


def supply() -> None:
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        import getpass  # Only here, as it takes 1 ms. It also reads the variables that name a user.

        try:
            getpass.getuser()
        except (KeyError, OSError):
            os.environ["LOGNAME"] = f"uid_{os.getuid()}"
