"""Applies DeepSpeed's own ``torch.compile`` decorators at a function's first call.

DeepSpeed applies them at import, to Muon and to MoE gating among others. That costs every job a
second of imports, and a job that calls such a function dies where there is no compiler.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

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
        return compiled() if _can_compile(device) else plain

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


@functools.cache
def _can_compile(device: str) -> bool:
    from ..loading import compilers

    lacking = compilers.lacking_for_torch_compile(device) if device in ("cpu", "cuda") else []
    if lacking and os.environ.get("LOCAL_RANK", "0") == "0":
        logging.getLogger("ds_prebuilt_ops").warning(
            "ds-prebuilt-ops: this node lacks %s, so DeepSpeed's own torch.compile functions, "
            "such as Muon's, run eagerly. They compute the same, but may be slower.",
            " and ".join(lacking),
        )
    return not lacking
