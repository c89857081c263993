"""Times a process's first load of cpu_adam, and all else that the loader does on the way to it."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any


class Stopwatch:
    """Runs while the innermost watched call is one of the loader's."""

    def __init__(self) -> None:
        self.seconds, self.since, self.calls = 0.0, 0.0, [False]

    def watch(
        self, function: Callable[..., Any], is_the_loaders: bool = True
    ) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self.lap()
            self.calls.append(is_the_loaders)
            try:
                return function(*args, **kwargs)
            finally:
                self.lap()
                self.calls.pop()

        return watched

    def lap(self) -> None:
        now = time.perf_counter()
        self.seconds += (now - self.since) * self.calls[-1]
        self.since = now


def watch_loader() -> None:
    """Its work is spread over `import deepspeed`: finding modules, patching them, and answering."""
    finder = sys.modules["ds_prebuilt_ops"]._Finder
    finder.find_spec = clock.watch(finder.find_spec)
    patches, builders = (
        clock.watch(importlib.import_module)(f"ds_prebuilt_ops.{name}")
        for name in ("patches", "patches.builders")
    )
    builders._is_compatible = clock.watch(builders._is_compatible)
    patch = clock.watch(patches.PatchingLoader.exec_module)

    def exec_module(self: Any, module: object) -> None:
        self._stock.exec_module = clock.watch(self._stock.exec_module, is_the_loaders=False)
        patch(self, module)

    patches.PatchingLoader.exec_module = exec_module


clock = Stopwatch()
importlib.import_module("torch")
if "ds_prebuilt_ops" in sys.modules and os.environ.get("DS_PREBUILT_OPS") != "off":
    watch_loader()
builder = importlib.import_module("deepspeed.ops.op_builder").CPUAdamBuilder
clock.watch(lambda: builder().load())()
print("RESULT", json.dumps({"seconds": clock.seconds}))
