"""Keeps ``import deepspeed`` from starting Inductor's pool of compile workers.

Many releases import Inductor, which in older torch starts a Python and up to 32 children for each
rank at once. Without that head start, the first ``torch.compile`` starts them.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from types import ModuleType

_VARIABLE = "TORCH_WARM_POOL"


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if _VARIABLE not in os.environ:
            os.environ[_VARIABLE] = "0"
            undo.callback(os.environ.pop, _VARIABLE, None)
        yield
