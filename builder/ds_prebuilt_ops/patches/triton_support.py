"""Answers DeepSpeed's ``is_triton_supported`` without initialising CUDA.

Some releases ask during ``import deepspeed``. Their own answer creates a CUDA context, which
breaks a later fork, and raises on a node without a GPU driver.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_OLDEST_MAJOR = 8
"""DeepSpeed uses Triton from this compute capability on."""


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    accelerator: Any = getattr(module, "CUDA_Accelerator", None)
    stock: Any = getattr(accelerator, "is_triton_supported", None)
    code = getattr(stock, "__code__", None)
    # Not co_consts, which from Python 3.14 on lacks small integers.
    values = [step.argval for step in dis.get_instructions(code)] if code else []
    if "get_device_capability" not in values or _OLDEST_MAJOR not in values:
        return

    @functools.wraps(stock)
    def is_triton_supported(self: Any) -> bool:
        from ..loading import gpu

        if not sys.modules["torch"].cuda.is_initialized():
            answers = {device.capability[0] >= _OLDEST_MAJOR for device in gpu.candidates()}
            if len(answers) == 1:
                return answers.pop()
            if not (answers or gpu.may_be_present()):
                return False
        return bool(stock(self))

    accelerator.is_triton_supported = is_triton_supported
