"""Keeps ``import deepspeed`` from starting Triton's driver.

Triton 3.2 and 3.3 start it inside ``@triton.autotune``, only to get a benchmark function. That
fails on a node without a GPU, and runs the C compiler on a node with one.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from unittest import mock


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    # The class, not the decorator: Triton 3.2's takes do_bench, and does not pass it on.
    home = sys.modules.get("triton.runtime.autotuner")
    stock: Any = getattr(home, "Autotuner", None)

    def lazy(*args: Any, do_bench: Any = None, **kwargs: Any) -> Any:
        return stock(*args, do_bench=do_bench or _benchmark, **kwargs)

    with contextlib.ExitStack() as undo:
        if _starts_its_driver(stock):
            undo.enter_context(mock.patch.object(home, "Autotuner", lazy))
        yield


def _starts_its_driver(tuner: Any) -> bool:
    # Later releases have a lazy property of this name, and earlier ones lack the parameter.
    return (
        isinstance(tuner, type)
        and not hasattr(tuner, "do_bench")
        and "do_bench" in inspect.signature(tuner).parameters
    )


def _benchmark(*args: Any, **kwargs: Any) -> Any:
    driver = importlib.import_module("triton.runtime").driver
    return driver.active.get_benchmarker()(*args, **kwargs)
