"""Gives Triton the wheel's build of ``cuda_utils``, which it would compile at its first kernel."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, Callable

_BUILDERS = ("compile_module_from_src", "compile_module_from_file")


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    yield
    # Older Tritons load the driver's module by its path, so it is found through its class.
    backend = getattr(module, "backends", {}).get("nvidia")
    constructor = getattr(getattr(backend, "driver", None), "__init__", None)
    driver = getattr(constructor, "__globals__", {})
    for name in driver.keys() & _BUILDERS:
        driver[name] = _serving(driver[name])


def _serving(stock: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
    @functools.wraps(stock)
    def build(*args: Any, **kwargs: Any) -> ModuleType:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        return _prebuilt(given) or stock(*args, **kwargs)

    return build


def _prebuilt(given: dict[str, Any]) -> ModuleType | None:
    # Imported here, since a process that imports Triton may never start its driver.
    from ..errors import PrebuiltOpsError
    from ..loading import installed, triton
    from ..spec.names import BINARY_PACKAGE

    is_known = given.get("name") == triton.MODULE and given.keys() & {"src", "src_path"}
    if not is_known or given.get("ccflags"):
        return None
    source = given["src"].encode() if "src" in given else Path(given["src_path"]).read_bytes()
    try:
        wheel = installed.find_in(BINARY_PACKAGE)
    except PrebuiltOpsError:
        return None
    if not (wheel and wheel.manifest.triton and triton.serves(wheel, source)):
        return None
    try:
        return wheel.import_file(triton.MODULE, wheel.manifest.triton.file)
    except PrebuiltOpsError as error:
        logging.getLogger("ds_prebuilt_ops").warning(
            "ds-prebuilt-ops: Triton will compile %s. %s", triton.MODULE, error
        )
        return None
