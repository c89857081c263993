"""Applies DeepSpeed's own ``torch.compile`` decorators at a function's first call.

DeepSpeed applies them at import, to Muon and to MoE gating among others. That costs every job a
second of imports, and a job that calls such a function dies where there is no compiler.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ..loading import compile_choice
from . import is_on

_Function = Callable[..., Any]


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    if not hasattr(sys.modules.get("torch.compiler"), "is_compiling"):
        return
    if stock := _compiles(module, "jit_script_compat", parameters=1):
        vars(module)["jit_script_compat"] = _deferring(stock)
    if factory := _compiles(module, "compile", parameters=0):
        vars(module)["compile"] = functools.wraps(factory)(lambda: _deferring(factory()))
    if start := getattr(module, "init_distributed", None):
        vars(module)["init_distributed"] = _then_answering(start)


def _then_answering(start: _Function) -> _Function:
    """Every rank gets here, also one that never calls such a function."""

    @functools.wraps(start)
    def init_distributed(*args: Any, **kwargs: Any) -> Any:
        result = start(*args, **kwargs)
        compile_choice.tell_other_ranks(is_on("triton_helper"))
        return result

    return init_distributed


def _compiles(module: ModuleType, name: str, parameters: int) -> _Function | None:
    function: _Function | None = getattr(module, name, None)
    code = getattr(function, "__code__", None)
    is_known = code and code.co_argcount == parameters and "compile" in code.co_names
    return function if is_known else None


def _deferring(stock: _Function) -> _Function:
    def decorator(*args: Any, **options: Any) -> Any:
        is_deepspeeds = args and str(getattr(args[0], "__module__", "")).startswith("deepspeed.")
        if options or not is_deepspeeds:
            return stock(*args, **options)
        return _at_first_call(stock, *args)

    return decorator


def _at_first_call(decorator: _Function, plain: _Function) -> _Function:
    torch = sys.modules["torch"]
    compiled = functools.cache(lambda: decorator(plain))

    @functools.cache
    def for_device(device: str) -> _Function:
        # MoE gating also computes its capacity, on the CPU, and that is compiled too.
        has_cpu_part = plain.__module__.startswith("deepspeed.moe.")
        devices = {device, "cpu" if has_cpu_part else device}
        return compiled() if compile_choice.is_compiled(devices, is_on("triton_helper")) else plain

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # It becomes part of its caller's graph, as it would.
            return plain(*args, **kwargs)
        return for_device(_device(torch, [*args, *kwargs.values()]))(*args, **kwargs)

    return call


def _device(torch: Any, values: list[Any]) -> str:
    for value in values:
        for item in value[:1] if isinstance(value, (list, tuple)) else [value]:
            if isinstance(item, torch.Tensor):
                return str(item.device.type)
    return "cpu"
