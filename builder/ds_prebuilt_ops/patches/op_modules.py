"""Makes each op that DeepSpeed lists as installed importable by its ``absolute_name()``."""

from __future__ import annotations

import contextlib
import importlib
import importlib.abc
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType

from ..errors import PrebuiltOpsError
from ..loading import load
from ..loading.mode import mode
from ..spec.manifest import Op
from .installed_ops import CLAIMED, accelerator


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    sys.meta_path.append(_Finder)


class _Finder:
    """The last finder, so it is asked only for modules that DeepSpeed lacks."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (CLAIMED and name.startswith("deepspeed.")) or mode() == "off":
            return None
        ops = [op for op in load.fitting_wheel().manifest.ops if accelerator() in op.accelerators]
        for op in ops:
            if op.module == name:
                return ModuleSpec(name, _Copier(op))
        is_parent = any(op.module.startswith(f"{name}.") for op in ops)
        return ModuleSpec(name, None, is_package=True) if is_parent else None


class _Copier(importlib.abc.Loader):
    """Gives sys.modules a copy, since Python empties the modules there at exit."""

    def __init__(self, op: Op) -> None:
        self._builder = f"deepspeed.ops.op_builder.{op.builder}"

    def exec_module(self, module: ModuleType) -> None:
        home, _, name = self._builder.rpartition(".")
        try:
            loaded = getattr(importlib.import_module(home), name)().load()
        except PrebuiltOpsError as error:
            raise ImportError(str(error), name=module.__name__) from None
        vars(module).update(vars(loaded))
