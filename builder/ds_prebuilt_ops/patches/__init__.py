"""Each change that the loader makes to DeepSpeed, Triton or torch. docs/patches.md lists them.

A patch is a module with a context manager, ``patch``, that surrounds the import of one of
DeepSpeed's or Triton's modules. If it does not find what it expects, it leaves the module alone.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from types import ModuleType
from typing import Any

from ..loading import mode

_ANY_FOR_TRITON = "deepspeed.*triton*"

PATCHES = {
    "autotune": ["deepspeed.ops.transformer.inference.triton.matmul_ext"],
    # A source checkout imports its builders as op_builder too.
    "builders": ["deepspeed.ops.op_builder.builder", "op_builder.builder"],
    "cpu_vendor": [
        "deepspeed.ops.adam.cpu_adam",
        "deepspeed.ops.lion.cpu_lion",
        "deepspeed.runtime.reflow.reflow_cpu_adam",
        "deepspeed.runtime.reflow.reflow_cpu_lion",
    ],
    "installed_ops": ["deepspeed.git_version_info"],
    "torch_compile": ["deepspeed.runtime.compiler", "deepspeed.utils.torch"],
    "torch_settings": ["deepspeed"],
    "torchscript": [
        "deepspeed.moe.sharded_moe",
        "deepspeed.runtime.zero.mics_utils",
        "deepspeed.sequence.fpdt_layer",
    ],
    "triton_driver": [_ANY_FOR_TRITON],
    "triton_helper": ["triton.backends"],
    "triton_support": ["deepspeed.accelerator.cuda_accelerator"],
}
"""Each patch, and the modules whose import it surrounds. Regular expressions would take 2 ms."""

BY_MODULE: dict[str, list[str]] = {}
for _patch, _modules in PATCHES.items():
    for _module in _modules:
        BY_MODULE.setdefault(_module, []).append(_patch)


def for_module(name: str) -> list[str]:
    """Name the patches that surround a module's import."""
    named = BY_MODULE.get(name, [])
    if "triton" in name and name.startswith("deepspeed."):
        return named + BY_MODULE[_ANY_FOR_TRITON]
    return named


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
        if for_module(name) and module.__name__ == name:
            with _patching(module):
                pass


def _patching(module: ModuleType) -> contextlib.ExitStack:
    with contextlib.ExitStack() as patches:
        for name in for_module(module.__name__) if mode() != "off" else ():
            patches.enter_context(importlib.import_module(f"{__name__}.{name}").patch(module))
        return patches.pop_all()
