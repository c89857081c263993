"""Adds the wheel's ops to DeepSpeed's table of installed ops, which ``ds_report`` prints.

Code that finds an op there may import it by its builder's ``absolute_name()``, so that works too.
"""

from __future__ import annotations

import contextlib
import importlib.abc
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from ..errors import PrebuiltOpsError
from ..loading import builders, load, mode
from ..spec.manifest import Op

CLAIMED: set[str] = set()
"""Ops that DeepSpeed was told are installed, though it did not build them."""


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    table = getattr(module, "installed_ops", None)
    if not isinstance(table, dict):
        return
    ops = load.wheels().served_ops()
    if not ops:
        return  # Loading an op will say why. Importing DeepSpeed must still work.
    current, native = accelerator(), set(filter(is_native, table))
    CLAIMED.update({op.name for op in ops if current in op.accelerators} - native)
    table.update({name: name in CLAIMED | native for name in {*table, *CLAIMED}})
    vars(module)["accelerator_name"] = current
    sys.meta_path.append(_Finder)


def is_native(name: str) -> bool:
    """Whether DeepSpeed compiled an op when it was installed. This works with the patch off too."""
    module = sys.modules.get("deepspeed.git_version_info")
    if name in CLAIMED or not getattr(module, "installed_ops", {}).get(name):
        return False
    current = accelerator()
    return getattr(module, "accelerator_name", current) == current


def accelerator() -> str:
    module = sys.modules.get("deepspeed.accelerator")
    # DeepSpeed had only CUDA before it had accelerators.
    return str(module.get_accelerator()._name) if module else "cuda"


class _Finder:
    """The last finder, so it is asked only for modules that DeepSpeed lacks."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (CLAIMED and name.startswith("deepspeed.")) or mode() == "off":
            return None
        ops = [op for op in load.wheels().served_ops() if accelerator() in op.accelerators]
        for op in ops:
            if op.module == name:
                return ModuleSpec(name, _Copier(op))
        is_parent = any(op.module.startswith(f"{name}.") for op in ops)
        return ModuleSpec(name, None, is_package=True) if is_parent else None


class _Copier(importlib.abc.Loader):
    """Gives sys.modules a copy, since Python empties the modules there at exit."""

    def __init__(self, op: Op) -> None:
        self._builder = op.builder

    def exec_module(self, module: ModuleType) -> None:
        try:
            loaded = builders.named(self._builder).load()
        except PrebuiltOpsError as error:
            raise ImportError(str(error), name=module.__name__) from None
        vars(module).update(vars(loaded))
