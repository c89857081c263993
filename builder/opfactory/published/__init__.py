"""Compares a cell with what an index has of it, and has the index offer its wheel."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..blueprint import resolve
from ..cell import AUTO, Checkout, GitRevision, PlannedCell, Release
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.names import ANY
from ..errors import FactoryError
from ..index import Index, StaticIndex, companions
from ..job import Job
from ..provision import deepspeed, stock
from .history import History
from .revisions import Standing, standing, submit

__all__ = [
    "History",
    "Standing",
    "add_companions",
    "failed_revision",
    "standing",
    "submit",
    "wheels_of",
]


def wheels_of(
    job: Job, cells: Sequence[PlannedCell], index: StaticIndex
) -> dict[PlannedCell, Standing]:
    """Return the cells that need no work. It needs no network and no backend."""
    found, releases = {}, set()
    offline, history = replace(job, offline=True), History(index)
    for cell in cells:
        if any(isinstance(fork, Checkout | GitRevision) for fork in cell.forks):
            continue  # A fork has to be fetched first.
        # build_cell will report an error, as that cell's failure.
        with contextlib.suppress(FactoryError):
            own = standing(offline, cell, resolve(offline, cell), history)
            if own.is_done:
                if cell.deepspeed not in releases:
                    add_companions(job, index, own.blueprint.target)
                    releases.add(cell.deepspeed)
                found[cell] = own
    if found:  # Their publisher may have died before the pages.
        index.refresh([own.blueprint.filename for own in found.values()])
    return found


def failed_revision(job: Job, cell: PlannedCell, index: StaticIndex) -> int:
    """Return the revision that a cell would have had. Under `auto`, that is the next one."""
    if cell.revision != AUTO:
        return cell.revision
    with contextlib.suppress(Exception):  # It may be what has failed the cell.
        target = resolve(replace(job, offline=True), cell).target
        return max(History(index).of(target), default=0) + 1
    return 1


def add_companions(job: Job, index: Index, target: Target, nearby: Path | None = None) -> None:
    """Add the loader, and the DeepSpeed release that the wheel pins, if it pins one."""
    companions.add_loader(job, index, nearby)
    if target.deepspeed_is_release and target.deepspeed != ANY:
        make = partial(_stock_wheel, job, target.deepspeed)
        companions.add(index, "deepspeed", target.deepspeed, make, nearby)


def _stock_wheel(job: Job, release: str) -> Path:
    return stock.wheel(job, deepspeed.fetch(job, Release(release)))
