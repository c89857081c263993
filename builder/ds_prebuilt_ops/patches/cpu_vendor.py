"""Spares DeepSpeed's CPU optimizers the second that py-cpuinfo takes, to learn only the vendor."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, Callable

from ..loading import turns

_VENDOR = "vendor_id_raw"
_QUERY = "get_cpu_info"


class _CpuInfo(Mapping[str, Any]):
    """py-cpuinfo's answer. It is run only for what the kernel does not tell."""

    def __init__(self, query: Callable[[], Mapping[str, Any]]) -> None:
        self._whole = functools.cache(query)

    def __getitem__(self, key: str) -> Any:
        return (key == _VENDOR and _vendor()) or self._whole()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    answer_quickly(module)


def answer_quickly(module: ModuleType) -> None:
    """Patch the optimizer that a module defines. Other users of py-cpuinfo are left alone."""
    for name, kind in vars(module).items():
        if name.startswith("DeepSpeedCPU") and kind.__module__ == module.__name__:
            kind.__init__ = _wrap(kind.__init__, module)


def _wrap(stock: Callable[..., None], module: ModuleType) -> Callable[..., None]:
    @functools.wraps(stock)
    def init(*args: Any, **kwargs: Any) -> None:
        with turns.LOCK, contextlib.ExitStack() as undo:
            with contextlib.suppress(ImportError):
                __import__("cpuinfo")
            # Releases import the function either with the module or in the constructor.
            for holder in (module, sys.modules.get("cpuinfo")):
                if query := getattr(holder, _QUERY, None):
                    undo.callback(setattr, holder, _QUERY, query)
                    setattr(holder, _QUERY, functools.partial(_CpuInfo, query))
            stock(*args, **kwargs)

    return init


def _vendor() -> str | None:
    """Only x86 kernels name one."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith("vendor_id"):
                return line.partition(":")[2].strip()
    return None
