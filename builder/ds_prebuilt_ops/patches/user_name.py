"""Gives the process a user name, where its user ID has none.

That is common in containers. torch before 2.13 puts the name in the path of a cache, and raises
without one as soon as DeepSpeed imports ``torch._dynamo``.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    supply()
    yield


def supply() -> None:
    """Asks as ``getpass.getuser`` does, whose import would be a tenth of an op's first load."""
    if any(map(os.environ.get, ("LOGNAME", "USER", "LNAME", "USERNAME"))) or os.name != "posix":
        return
    import pwd

    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        os.environ["LOGNAME"] = f"uid_{os.getuid()}"
