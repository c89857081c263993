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

from ..errors import PrebuiltOpsError
from ..loading import TORCH_COMPILE, torch_compile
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
        return compiled() if _is_compiled(device, has_cpu_part) else plain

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


def _is_compiled(device: str, has_cpu_part: bool) -> bool:
    if torch_compile() != "auto":
        return torch_compile() == "on"
    from ..loading import compilers, load

    wheel = None
    if device == "cuda" and is_on("triton_helper"):
        with contextlib.suppress(PrebuiltOpsError):
            wheel = load.fitting_wheel()
    devices = {device, "cpu" if has_cpu_part else device} & {"cpu", "cuda"}
    lacking = {what for one in devices for what in compilers.lacking_for_torch_compile(one, wheel)}
    if lacking:
        _say_eager(" and ".join(sorted(lacking, key=str.lower)))
    return not lacking


@functools.cache
def _say_eager(lacking: str) -> None:
    if os.environ.get("LOCAL_RANK", "0") == "0":
        logging.getLogger("ds_prebuilt_ops").warning(
            "ds-prebuilt-ops: this node lacks %s, so DeepSpeed's own torch.compile functions run "
            "eagerly. Their results can differ from those of a node that compiles them: Muon's by "
            "a few percent in bf16. To have all nodes do the same, set %s=off.",
            lacking,
            TORCH_COMPILE,
        )
