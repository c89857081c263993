"""Has DeepSpeed's launcher pass the loader's variables on to the other nodes.

By itself it passes on only those with certain prefixes, such as ``NCCL`` and ``PYTHON``.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..loading import PATCHES_OFF, patches_off

_PREFIX = "DS_PREBUILT_OPS"


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    # Not the launcher's list of prefixes: under `python -m`, its module is run and not imported.
    runner: Any = getattr(module, "MultiNodeRunner", None)
    if not hasattr(runner, "add_export"):
        return
    stock = runner.__init__

    # The launcher adds the lines of .deepspeed_env later, so they still win.
    @functools.wraps(stock)
    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        for name, value in _variables().items():
            self.add_export(name, value)

    runner.__init__ = init


def _variables() -> dict[str, str]:
    ours = {name: value for name, value in os.environ.items() if name.startswith(_PREFIX)}
    # srun would cut the list at a comma, and mpirun would keep the quotes put around a space.
    ours[PATCHES_OFF] = ":".join(patches_off())
    return {name: value for name, value in ours.items() if value}
