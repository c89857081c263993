"""Spares DeepSpeed's CPU optimizers the second that py-cpuinfo takes, to learn only the vendor."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from ..loading.load import LOCK

_VENDOR = "vendor_id_raw"
_PACKAGE = "cpuinfo"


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


class _StandIn(ModuleType):
    """Takes the place of py-cpuinfo, whose mere import runs two programs."""

    def get_cpu_info(self) -> _CpuInfo:
        return _CpuInfo(lambda: self._stock().get_cpu_info())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._stock(), name)

    def _stock(self) -> ModuleType:
        with LOCK:
            if isinstance(sys.modules.get(_PACKAGE), _StandIn):
                del sys.modules[_PACKAGE]
            return importlib.import_module(_PACKAGE)


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    # Releases import the function either with the module or in the constructor.
    with _standing_in():
        yield
    answer_quickly(module)


def answer_quickly(module: ModuleType) -> None:
    """Patch the optimizer that a module defines. Other users of py-cpuinfo are left alone."""
    for name, kind in vars(module).items():
        if name.startswith("DeepSpeedCPU") and kind.__module__ == module.__name__:
            kind.__init__ = _wrap(kind.__init__)


def _wrap(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def init(*args: Any, **kwargs: Any) -> None:
        with LOCK, _standing_in():
            stock(*args, **kwargs)

    return init


@contextlib.contextmanager
def _standing_in() -> Iterator[None]:
    earlier, stand_in = sys.modules.get(_PACKAGE), _StandIn(_PACKAGE)
    sys.modules[_PACKAGE] = stand_in
    try:
        yield
    finally:
        if sys.modules.get(_PACKAGE) is stand_in:
            del sys.modules[_PACKAGE]
        if earlier and not isinstance(earlier, _StandIn):
            sys.modules[_PACKAGE] = earlier


def _vendor() -> str | None:
    """Only x86 kernels name one."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith("vendor_id"):
                return line.partition(":")[2].strip()
    return None
