"""Adds the wheel's ops to DeepSpeed's table of installed ops, which ``ds_report`` prints."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType

from ..errors import PrebuiltOpsError
from ..loading import load

CLAIMED: set[str] = set()
"""Ops that DeepSpeed was told are installed, though it did not build them."""
NATIVE: set[str] = set()
"""Ops that DeepSpeed compiled when it was installed."""


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    current, table = accelerator(), getattr(module, "installed_ops", {})
    if getattr(module, "accelerator_name", current) == current:
        NATIVE.update(name for name, built in table.items() if built)
    try:
        ops = load.fitting_wheel().manifest.ops
    except PrebuiltOpsError:
        return  # Loading an op will say why. Importing DeepSpeed must still work.
    CLAIMED.update({op.name for op in ops if current in op.accelerators} - NATIVE)
    table.update({name: name in CLAIMED | NATIVE for name in {*table, *CLAIMED}})
    vars(module)["accelerator_name"] = current


def accelerator() -> str:
    module = sys.modules.get("deepspeed.accelerator")
    # DeepSpeed had only CUDA before it had accelerators.
    return str(module.get_accelerator()._name) if module else "cuda"
