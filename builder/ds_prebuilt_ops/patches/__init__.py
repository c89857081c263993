"""Each change that the loader makes to DeepSpeed, Triton or torch. docs/patches.md lists them.

A patch is a module with a context manager, ``patch``, that surrounds the import of one of
DeepSpeed's or Triton's modules. If it does not find what it expects, it leaves the module alone.
"""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..loading.mode import mode

PATCHES = {
    "autotune": r"deepspeed\.ops\.transformer\.inference\.triton\.matmul_ext",
    # A source checkout imports its builders as op_builder too.
    "builders": r"(deepspeed\.ops\.)?op_builder\.builder",
    "compile_workers": r"deepspeed",
    "cpu_vendor": r"deepspeed\.(ops\.\w+\.|runtime\.reflow\.reflow_)cpu_(adam|lion)",
    "cuda_check": r"deepspeed",
    "installed_ops": r"deepspeed\.git_version_info",
    "op_modules": r"deepspeed\.git_version_info",
    "torch_compile": r"deepspeed\.(runtime\.compiler|utils\.torch)",
    "torchscript": r"deepspeed\..*\.(sharded_moe|mics_utils|fpdt_layer)",
    "triton_driver": r"deepspeed\..*triton.*",
    "triton_helper": r"triton\.backends",
    "triton_support": r"deepspeed\.accelerator\.cuda_accelerator",
    "user_name": r"deepspeed\.accelerator",
}
"""Each patch, and the modules whose import it surrounds."""

_ANY = re.compile("|".join(PATCHES.values()))


def concern(module_name: str) -> bool:
    return bool(_ANY.fullmatch(module_name))


class PatchingLoader:
    """Stands in for a module's own loader, until the module has been executed."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__spec__.loader = module.__loader__ = self._stock
        with _patching(module):
            self._stock.exec_module(module)


def catch_up() -> None:
    """Patch the modules that were imported before the hook was there."""
    for name, module in list(sys.modules.items()):
        if concern(name) and module.__name__ == name:
            with _patching(module):
                pass


@contextlib.contextmanager
def _patching(module: ModuleType) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for name, pattern in PATCHES.items():
            if mode() != "off" and re.fullmatch(pattern, module.__name__):
                patch = importlib.import_module(f".{name}", __name__).patch
                patches.enter_context(patch(module))
        yield
