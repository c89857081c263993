"""Has torch look for GPUs through NVML while DeepSpeed is imported.

DeepSpeed calls ``torch.cuda.is_available()`` to choose its accelerator. By default that initialises
the CUDA driver, after which a forked child cannot use the GPU. Later releases set this variable
themselves, for the whole process.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if _VARIABLE not in os.environ and not _sets_it(module):
            os.environ[_VARIABLE] = "1"
            undo.callback(os.environ.pop, _VARIABLE, None)
        yield


def _sets_it(module: ModuleType) -> bool:
    """If it does, removing the variable afterwards would undo DeepSpeed's own setting."""
    try:
        return _VARIABLE.encode() in Path(module.__file__ or "").read_bytes()
    except OSError:
        return True
