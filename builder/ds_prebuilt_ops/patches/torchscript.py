"""Lets an older DeepSpeed import on a torch that no longer has ``torch.jit.script``.

DeepSpeed decorates a few small functions with it. They then run as plain Python, which is also the
last resort of later releases.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from unittest import mock


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    jit = sys.modules.get("torch.jit")
    with contextlib.ExitStack() as undo:
        if jit is not None and not hasattr(jit, "script"):
            undo.enter_context(mock.patch.object(jit, "script", lambda plain: plain, create=True))
        yield
