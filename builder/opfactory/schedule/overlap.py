"""Builds several cells at once on one machine, so that no stage leaves the other cores idle."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import TypeVar

from ..cell import PlannedCell
from ..job import Job
from ..scripts.compile_object import SLOT
from ..system import process
from ..system.resources import parallel_compiles

_MOST_CELLS = 8

_T = TypeVar("_T")


def by_downloads(cells: Sequence[PlannedCell]) -> list[PlannedCell]:
    """Put the cells of one torch together, so that the cache can drop it after the last.

    Among them, neighbouring DeepSpeed releases are kept apart. They often have the same ops, and
    the later one then has little to do once the earlier has ended.
    """
    first: dict[object, int] = {}

    def place(cell: PlannedCell) -> list[int]:
        axes = (cell.arch, cell.cuda, cell.torch, cell.python)
        return [first.setdefault(axes[:depth], len(first)) for depth in range(1, 5)]

    ordered = []
    for _, group in itertools.groupby(sorted(cells, key=place), place):
        alike = list(group)
        stride = math.ceil(len(alike) / cells_at_once(len(alike)))
        ordered += [cell for start in range(stride) for cell in alike[start::stride]]
    return ordered


def cells_at_once(cells: int) -> int:
    """A machine with memory for only one compile has none to verify another cell meanwhile."""
    compiles = parallel_compiles()
    return 1 if compiles == 1 else min(compiles + 1, _MOST_CELLS, cells)


@contextlib.contextmanager
def taking_turns(job: Job) -> Iterator[Job]:
    """Yield a job whose cells, all together, run no more compiles at once than one cell would."""
    with job.cache.scratch() as turns:
        for number in range(parallel_compiles()):
            (turns / f"{SLOT}{number}").touch()
        yield replace(job, turns=turns)


def run(works: Sequence[Callable[[], _T]], at_once: int, on_end: Callable[[_T], None]) -> None:
    """Start the works in order. ``on_end`` gets each result, in this thread."""
    if at_once == 1:
        for work in works:
            on_end(work())
        return
    with ThreadPoolExecutor(at_once) as pool:
        try:
            for future in as_completed([pool.submit(work) for work in works]):
                on_end(future.result())
        except BaseException as error:
            pool.shutdown(wait=False, cancel_futures=True)
            if not isinstance(error, process.Terminated):
                process.interrupt_others()
            raise
