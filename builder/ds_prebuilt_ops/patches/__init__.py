"""Each change that the loader makes to DeepSpeed, Triton or torch. docs/patches.md lists them.

A patch is a module with a context manager, ``patch``, that surrounds the import of one of
DeepSpeed's or Triton's modules. If it does not find what it expects, it leaves the module alone.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..loading.mode import mode

_ANY_FOR_TRITON = "deepspeed.*triton*"

PATCHES = {
    "autotune": ["deepspeed.ops.transformer.inference.triton.matmul_ext"],
    # A source checkout imports its builders as op_builder too.
    "builders": ["deepspeed.ops.op_builder.builder", "op_builder.builder"],
    "compile_workers": ["deepspeed"],
    "cpu_vendor": [
        "deepspeed.ops.adam.cpu_adam",
        "deepspeed.ops.lion.cpu_lion",
        "deepspeed.runtime.reflow.reflow_cpu_adam",
        "deepspeed.runtime.reflow.reflow_cpu_lion",
    ],
    "cuda_check": ["deepspeed"],
    "installed_ops": ["deepspeed.git_version_info"],
    "op_modules": ["deepspeed.git_version_info"],
    "torch_compile": ["deepspeed.runtime.compiler", "deepspeed.utils.torch"],
    "torchscript": [
        "deepspeed.moe.sharded_moe",
        "deepspeed.runtime.zero.mics_utils",
        "deepspeed.sequence.fpdt_layer",
    ],
    "triton_driver": [_ANY_FOR_TRITON],
    "triton_helper": ["triton.backends"],
    "triton_support": ["deepspeed.accelerator.cuda_accelerator"],
    "user_name": ["deepspeed.accelerator"],
}
"""Each patch, and the modules whose import it surrounds. Regular expressions would take 2 ms."""

_NAMED = {name for names in PATCHES.values() for name in names}


def concern(module_name: str) -> bool:
    return module_name in _NAMED or _is_for_triton(module_name)


def _is_for_triton(module_name: str) -> bool:
    return "triton" in module_name and module_name.startswith("deepspeed.")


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
    names = {module.__name__, _is_for_triton(module.__name__) and _ANY_FOR_TRITON}
    with contextlib.ExitStack() as patches:
        for name, modules in PATCHES.items():
            if not names.isdisjoint(modules) and mode() != "off":
                patch = importlib.import_module(f".{name}", __name__).patch
                patches.enter_context(patch(module))
        yield
