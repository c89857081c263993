"""Gives the portable ops torch's OpenMP runtime, so that ``torch.set_num_threads`` holds for them.

They name no runtime themselves, since torch's builds each call theirs something else.
"""

from __future__ import annotations

import ctypes
import importlib
import os

from ..errors import OpUnavailableError

_ENTRY = "GOMP_parallel"


def expose() -> None:
    torch = importlib.import_module("torch")
    process = ctypes.CDLL(None)
    if hasattr(process, _ENTRY):  # Most builds of torch see to that.
        return
    name = "libgomp.so.1"
    if entry := getattr(ctypes.CDLL(torch._C.__file__), _ENTRY, None):
        dl_info = (ctypes.c_char_p * 4)()
        process.dladdr(entry, dl_info)
        name = os.fsdecode(dl_info[0] or name)
    try:
        ctypes.CDLL(name, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise OpUnavailableError(
            f"This torch has no OpenMP runtime, and neither has the system ({error}). "
            "Install libgomp."
        ) from error
