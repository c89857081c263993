"""Keeps ``import deepspeed`` from starting Triton's driver.

Triton 3.2 and 3.3 start it inside ``@triton.autotune``, only to get a benchmark function. That
fails on a node without a GPU, and runs the C compiler on a node with one.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from unittest import mock


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    triton: Any = sys.modules.get("triton")
    with contextlib.ExitStack() as undo:
        if _starts_its_driver(triton):
            lazy = functools.partial(triton.autotune, do_bench=_benchmark)
            undo.enter_context(mock.patch.object(triton, "autotune", lazy))
        yield


def _starts_its_driver(triton: Any) -> bool:
    tuner = getattr(getattr(triton, "runtime", None), "Autotuner", None)
    # Later releases have a lazy property of this name, and earlier ones lack the parameter.
    return (
        tuner is not None
        and not hasattr(tuner, "do_bench")
        and "do_bench" in inspect.signature(triton.autotune).parameters
    )


def _benchmark(*args: Any, **kwargs: Any) -> Any:
    driver = importlib.import_module("triton.runtime").driver
    return driver.active.get_benchmarker()(*args, **kwargs)
