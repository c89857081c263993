"""Whether DeepSpeed's own ``torch.compile`` functions are compiled: on all ranks, or on none.

Compiled and eager code round differently, so replicas that chose apart would drift apart. The ranks
agree through the store of their process group. A collective would hang if one rank never came.
"""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Any

from ..errors import UsageError
from . import say_once, torch_compile

_DEVICES = ("cpu", "cuda")
_KEY = "ds_prebuilt_ops/torch_compile"
_PATIENCE = 30
"""In seconds. A rank that has not answered by then has no loader, and so compiles."""

_told: list[Any] = []
"""The stores that have this rank's answer."""


def is_compiled(devices: set[str], has_helper: bool) -> bool:
    """``has_helper`` says whether Triton may take its helper from the wheel."""
    if torch_compile() != "auto":
        return torch_compile() == "on"
    asked = sorted(devices.intersection(_DEVICES))
    lacking = {what for device in asked for what in _lacking(device, has_helper)}
    own = f"this node lacks {' and '.join(sorted(lacking, key=str.lower))}" if lacking else ""
    ranks, store = _job()
    if ranks == 1:
        reason = own
    elif store is None:
        reason = "its ranks have no store through which to agree"
    else:
        tell_other_ranks(has_helper)
        is_eager = any(_is_eager(store, ranks, device) for device in asked)
        reason = (own or "another rank cannot compile them") if is_eager else ""
    if reason:
        say_once(f"DeepSpeed's own torch.compile functions run eagerly in this job, as {reason}.")
    return not reason


def tell_other_ranks(has_helper: bool) -> None:
    ranks, store = _job()
    if ranks == 1 or store is None or any(store is one for one in _told):
        return
    _told.append(store)
    setting = "auto"
    with contextlib.suppress(UsageError):  # Only a job that calls such a function must mind that.
        setting = torch_compile()
    for device in _DEVICES:
        if setting == "off" or (setting == "auto" and _lacking(device, has_helper)):
            store.add(f"{_KEY}/cannot/{device}", 1)
    store.add(f"{_KEY}/answers", 1)


def _is_eager(store: Any, ranks: int, device: str) -> bool:
    """The first rank to decide does so for all. One that then cannot compile fails loudly."""
    limit = time.monotonic() + _PATIENCE
    while (is_waiting := store.add(f"{_KEY}/answers", 0) < ranks) and time.monotonic() < limit:
        time.sleep(0.05)
    is_eager = not is_waiting and store.add(f"{_KEY}/cannot/{device}", 0) > 0
    return bool(store.compare_set(f"{_KEY}/eager/{device}", "", str(is_eager)) == b"True")


def _job() -> tuple[int, Any]:
    """Return the number of ranks, and their store. MPI's have none that they share."""
    dist: Any = sys.modules.get("torch.distributed")
    if not (dist and dist.is_available() and dist.is_initialized()):
        return 1, None
    store = None if dist.get_backend() == "mpi" else dist.distributed_c10d._get_default_store()
    return dist.get_world_size(), store


def _lacking(device: str, has_helper: bool) -> list[str]:
    from . import compilers, load

    wheel = next(iter(load.wheels().fitting), None) if device == "cuda" and has_helper else None
    return compilers.lacking_for_torch_compile(device, wheel)
