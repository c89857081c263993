"""What the portable ops ask of torch. Their wheel holds this file as ``bridge.py``.

C++ code never triggers ``__torch_function__``, so nothing here does.
"""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import torch

Tensor = torch.Tensor
EXCHANGE_TABLE = getattr(Tensor, "__dlpack_c_exchange_api__", None)

# The ops call these C functions of torch's directly. In Python code, a signal's handler could raise
# between entering a device and leaving it. A CPU torch has only the first.
set_eval_frame = getattr(torch._C._dynamo.eval_frame, "set_eval_frame", None)
current_device = getattr(torch._C, "_cuda_getDevice", None)
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
enter_device = getattr(torch._C, "_cuda_exchangeDevice", None)
leave_device = getattr(torch._C, "_cuda_maybeExchangeDevice", None)

_libraries: dict[str, Any] = {}
"""torch forgets an operator when its library is collected."""


def describe(tensor: Any) -> tuple[int, tuple[int, ...], int, bool, bool, str, str, int]:
    """For a torch without DLPack's table, and for the tensors that it cannot describe."""
    with torch._C.DisableTorchFunction():
        is_strided, device, data = tensor.layout is torch.strided, tensor.device, 0
        shape = tuple(tensor.shape)
        # Under torch.compile a size may be a symbol, which asking for its value would fix.
        is_known = all(isinstance(size, int) for size in shape)
        if is_known and device.type != "meta":
            with contextlib.suppress(RuntimeError):
                data = tensor.data_ptr()
        return (
            data,
            shape if is_known else (),
            tensor.numel() if is_known else -1,
            is_known and is_strided and tensor.is_contiguous(),
            is_strided,
            str(tensor.dtype).removeprefix("torch."),
            device.type,
            -1 if device.index is None else device.index,
        )


def method(tensor: Any, name: str, *arguments: object) -> Any:
    with torch._C.DisableTorchFunction():
        return getattr(Tensor, name)(tensor, *arguments)


def function(name: str, *arguments: object, **options: object) -> Any:
    with torch._C.DisableTorchFunction():
        return getattr(torch, name)(*arguments, **options)


def storage(tensor: Any) -> Any:
    return method(tensor, "untyped_storage")


def to(tensor: Any, device: str, non_blocking: bool) -> Any:
    return method(tensor, "to", device, None, non_blocking)


def is_channels_last(tensor: Any) -> bool:
    with torch._C.DisableTorchFunction():
        return bool(tensor.is_contiguous(memory_format=torch.channels_last))


def empty(sizes: list[int], dtype: str, device: str) -> Any:
    with torch._C.DisableTorchFunction():
        # Inside zero.Init, torch.empty is DeepSpeed's wrapper, which changes the dtype.
        return torch._C._VariableFunctions.empty(sizes, dtype=getattr(torch, dtype), device=device)


def refuse_driver(cuda_major: int) -> None:
    version = ctypes.c_int()  # 12080 stands for 12.8.
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    raise RuntimeError(
        f"The GPU ops of ds-prebuilt-ops' portable wheel need an NVIDIA driver for CUDA "
        f"{cuda_major}.0 or newer. This node's is for CUDA {version.value // 1000}."
        f"{version.value % 1000 // 10}. Update the driver."
    )


def from_bytes(capsule: object, dtype: str) -> Any:
    return method(function("from_dlpack", capsule), "view", getattr(torch, dtype))


def define(space: str, schema: str) -> None:
    if space not in _libraries:
        _libraries[space] = torch.library.Library(space, "DEF")
    _libraries[space].define(schema)


def implement(space: str, name: str, key: str, kernel: Any) -> None:
    # torch looks for a Python function's source.
    _libraries[space].impl(name, lambda *arguments: kernel(*arguments), key)


def operate(name: str, overload: str, tensor: Any) -> Any:
    space, _, name = name.partition("::")
    with torch._C.DisableTorchFunction():
        return getattr(getattr(getattr(torch.ops, space), name), overload or "default")(tensor)


def skip_functionalize(wanted: bool) -> bool:
    """Return whether this thread did so before."""
    key = torch._C.DispatchKey.Functionalize
    before: bool = torch._C._dispatch_tls_is_dispatch_key_excluded(key)
    torch._C._dispatch_tls_set_dispatch_key_excluded(key, wanted)
    return before
