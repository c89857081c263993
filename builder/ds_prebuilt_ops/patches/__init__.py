"""Each change that the loader makes to DeepSpeed, Triton or torch.

docs/internals/patches.md lists them.
A patch is a module with a context manager, ``patch``, that surrounds the import of one of
DeepSpeed's or Triton's modules. If it does not find what it expects, it leaves the module alone.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from types import ModuleType
from typing import Any

from ..loading import PATCHES_OFF, mode, patches_off
from ..spec.names import MACHINES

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
    "launcher": ["deepspeed.launcher.multinode_runner"],
    "torch_compile": ["deepspeed.comm.comm", "deepspeed.runtime.compiler", "deepspeed.utils.torch"],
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


def is_on(patch: str) -> bool:
    off = patches_off()
    if patch in off:
        return False
    if patch == "installed_ops" and "builders" in off:
        return False  # It would claim ops that nothing serves.
    if patch != "builders" and (sys.platform != "linux" or os.uname().machine not in MACHINES):
        return False  # There is no wheel here. That one patch stays, to say so.
    # The other nodes must learn of DS_PREBUILT_OPS=off too.
    return mode() != "off" or patch == "launcher"


def unknown_names() -> list[str]:
    """Return what the user has turned off that is no patch."""
    return [name for name in patches_off() if name not in PATCHES]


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
    _warn_of_unknown_names()
    with contextlib.ExitStack() as patches:
        for name in filter(is_on, for_module(module.__name__)):
            patches.enter_context(importlib.import_module(f"{__name__}.{name}").patch(module))
        return patches.pop_all()


@functools.cache
def _warn_of_unknown_names() -> None:
    """Not an error, since ``import deepspeed`` must work whatever the loader's settings are."""
    if unknown := unknown_names():
        import logging

        logging.getLogger("ds_prebuilt_ops").warning(
            "ds-prebuilt-ops: %s names %s, which is no patch. Choose from: %s.",
            PATCHES_OFF,
            ", ".join(unknown),
            ", ".join(PATCHES),
        )
