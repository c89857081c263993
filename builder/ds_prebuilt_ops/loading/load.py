"""Loads each op once in a job."""

from __future__ import annotations

import functools
import os
import threading
from types import ModuleType

from ..spec import environment
from . import say_once
from .choice import Wheels

LOCK = threading.RLock()
"""The threads of one process take turns at loading ops."""

# A child would otherwise inherit it from a thread that it does not have, and wait for ever.
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

_loaded: dict[str, ModuleType] = {}


def wheels() -> Wheels:
    found = _wheels()
    if not found.fitting:
        _wheels.cache_clear()  # A notebook may install a wheel, and try again.
    return found


@functools.cache
def _wheels() -> Wheels:
    return Wheels.for_a_job(environment.current())


def load(name: str, builder: str, stock: object) -> ModuleType:
    with LOCK:
        if builder not in _loaded:
            choice = wheels().choose(name, builder, stock)
            if choice.fault:
                from . import refusals

                manifest = choice.wheel.manifest
                say_once(
                    f"the {manifest.target.kind} wheel is known to be faulty: {choice.fault}. "
                    f"To replace it, run {refusals.for_faulty(manifest)}"
                )
            _loaded[builder] = choice.wheel.open(choice.op, choice.instruction_set)
        return _loaded[builder]
