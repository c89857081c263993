"""What one of DeepSpeed's builders hands to the compiler and the linker, whatever the machine.

The builder's own ``jit_load`` and ``builder`` run, so whatever it overrides counts. They are told
of one imaginary machine, and torch only takes note of their request. No program starts.

The factory runs this file where the package is not installed, so it imports nothing of that.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Callable
from unittest import mock

IS_ASKED = "is_asked_for_its_flags"
"""An attribute of the builder that is asked, by which the loader's patch leaves it alone."""

_ABOUT_THE_MACHINE = {
    "compute_capability_args": [],
    "cpu_arch": "",
    "is_rocm_pytorch": False,
    "simd_width": "",
}
"""Methods of DeepSpeed's base classes, and their answers."""
_VARIABLES = {
    "CCL_ROOT": "/ccl",
    "DS_DEBUG_CUDA_BUILD": "0",
    "DS_NVCC_THREADS": "1",
    "TORCH_CUDA_ARCH_LIST": "8.0",
}
_NO_CUTLASS = "DS_IGNORE_CUTLASS_DETECTION"


class _Requested(BaseException):
    """Ends ``jit_load`` where torch would compile."""


def of(builder: Any) -> list[str]:
    """Return words such as ``extra_cflags:-O3``. It raises whatever the builder raises."""
    words: list[str] = []
    places = _places(type(builder))
    for has_gpu in (True, False):
        with _imaginary_machine(type(builder), has_gpu):
            for ask in (_of_jit, _of_setup):
                found = list(_words(ask(_probe(builder)), places))
                words += [word for word in found if word not in words]
    return words


def _of_jit(probe: Any) -> dict[str, Any]:
    try:
        probe.jit_load(False)
    except _Requested as request:
        return dict(request.args[0])
    raise RuntimeError("its jit_load asks torch for nothing")


def _of_setup(probe: Any) -> dict[str, Any]:
    return dict(vars(probe.builder()))


def _words(request: Any, places: str, key: str = "") -> Iterator[str]:
    if isinstance(request, dict):
        for name in sorted(request.keys() - {"name", "verbose"}):
            yield from _words(request[name], places, name)
    elif isinstance(request, (list, tuple)):
        for item in request:
            yield from _words(item, places, key)
    elif request:
        yield f"{key}:" + re.sub(places, r"\1", str(request))


def _places(kind: type) -> str:
    """Return a pattern for the starts of paths that differ between two copies of one DeepSpeed."""
    module = sys.modules[kind.__module__]
    root = os.path.abspath(str(module.__file__)).rpartition("/op_builder/")[0]
    torch = os.path.dirname(str(importlib.import_module("torch").__file__))
    folders = {one for start in (root, os.getcwd()) for one in (start, os.path.dirname(start))}
    longest_first = sorted((folders | {torch}) - {"/"}, key=len, reverse=True)
    # The inference ops lie beside csrc's folder in a package, and below it in a checkout.
    return (
        rf"^(-[IL])?(({'|'.join(map(re.escape, longest_first))})/|/(?=csrc/))?(\.\./|deepspeed/)?"
    )


def _probe(builder: Any) -> Any:
    probe = copy.copy(builder)
    vars(probe).update({IS_ASKED: True, "is_compatible": _answer(True)}, cutlass_path=_NO_CUTLASS)
    for name, answer in _ABOUT_THE_MACHINE.items():
        owner = getattr(getattr(probe, name, None), "__qualname__", "").partition(".")[0]
        if owner.endswith("OpBuilder"):  # An op's own version of it counts.
            vars(probe)[name] = _answer(copy.copy(answer))
    return probe


def _request(**options: Any) -> None:
    raise _Requested(options)


def _answer(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


_OF_TORCHS_JIT = {
    "CUDA_HOME": "/toolkit",
    "CUDAExtension": SimpleNamespace,
    "CppExtension": SimpleNamespace,
    "load": _request,
    "verify_ninja_availability": _answer(None),
}
"""The real module is slow to import, and needs setuptools."""
_OF_BUILDERS_MODULES = {
    **_OF_TORCHS_JIT,
    "TORCH_MAJOR": 2,
    "TORCH_MINOR": 9,
    "assert_no_cuda_mismatch": _answer(True),
    "installed_cuda_version": _answer((12, 8)),
}


@contextlib.contextmanager
def _imaginary_machine(kind: type, has_gpu: bool) -> Iterator[None]:
    torch: Any = importlib.import_module("torch")
    jit, name = SimpleNamespace(**_OF_TORCHS_JIT), "torch.utils.cpp_extension"
    of_cuda = {
        "is_available": has_gpu,
        "get_device_properties": SimpleNamespace(major=8, minor=0),
        "get_device_capability": (8, 0),
    }
    with contextlib.ExitStack() as undo:

        def assign(names: dict[str, Any], key: str, value: object) -> None:
            if key in names:
                undo.callback(names.__setitem__, key, names[key])
            else:
                undo.callback(names.pop, key)
            names[key] = value

        undo.enter_context(mock.patch.dict(os.environ, _VARIABLES))
        assign(sys.modules, name, jit)
        assign(sys.modules, "dskernels", SimpleNamespace(library_path=_answer("/dskernels")))
        assign(sys.modules, "ninja", sys.modules.get("ninja") or SimpleNamespace())
        assign(vars(torch.utils), "cpp_extension", jit)
        assign(vars(torch.version), "cuda", "12.8")
        for key, value in of_cuda.items():
            assign(vars(torch.cuda), key, _in_this_thread(value, vars(torch.cuda)[key]))
        for names in (vars(sys.modules[base.__module__]) for base in kind.__mro__):
            for key in names.keys() & _OF_BUILDERS_MODULES:
                assign(names, key, _OF_BUILDERS_MODULES[key])
        yield


def _in_this_thread(value: object, stock: Callable[..., object]) -> Callable[..., object]:
    """A job's other threads still get the true answer."""
    own = threading.get_ident()
    return lambda *args, **kwargs: value if threading.get_ident() == own else stock(*args, **kwargs)
