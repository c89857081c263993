"""Runs pieces of one cell's work side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from . import process

_T = TypeVar("_T")
_R = TypeVar("_R")


def map_in_parallel(work: Callable[[_T], _R], items: Sequence[_T], at_once: int) -> list[_R]:
    """After a failure no further item starts. Those under way end, so that their work is kept."""
    if min(at_once, len(items)) <= 1:
        return list(map(work, items))
    has_failed = threading.Event()

    def attempt(item: _T) -> list[_R]:
        try:
            return [] if has_failed.is_set() else [work(item)]
        except BaseException:
            has_failed.set()
            raise

    with ThreadPoolExecutor(at_once) as pool:
        try:
            return [result for found in pool.map(attempt, items) for result in found]
        except KeyboardInterrupt as error:
            has_failed.set()
            is_first_to_know = threading.current_thread() is threading.main_thread()
            if is_first_to_know and not isinstance(error, process.Terminated):
                process.interrupt_others()
            raise
