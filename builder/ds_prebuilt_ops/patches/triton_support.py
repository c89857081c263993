"""Answers DeepSpeed's ``is_triton_supported`` without initialising CUDA.

Some releases ask during ``import deepspeed``. Their own answer creates a CUDA context, which
breaks a later fork, and raises on a node without a GPU driver.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..loading import gpu

_OLDEST_MAJOR = 8
"""DeepSpeed uses Triton from this compute capability on."""


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    accelerator: Any = getattr(module, "CUDA_Accelerator", None)
    stock: Any = getattr(accelerator, "is_triton_supported", None)
    code = getattr(stock, "__code__", None)
    if not (code and "get_device_capability" in code.co_names and _OLDEST_MAJOR in code.co_consts):
        return

    @functools.wraps(stock)
    def is_triton_supported(self: Any) -> bool:
        if not sys.modules["torch"].cuda.is_initialized():
            answers = {device.capability[0] >= _OLDEST_MAJOR for device in gpu.candidates()}
            if len(answers) == 1:
                return answers.pop()
            if not (answers or gpu.may_be_present()):
                return False
        return bool(stock(self))

    accelerator.is_triton_supported = is_triton_supported
