"""Compares a cell with what an index has of it, and has the index offer its wheel."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .blueprint import Blueprint, inputs_given, resolve
from .cell import Checkout, Forecast, GitRevision, PlannedCell, Release
from .ds_prebuilt_ops.spec.fit import Target
from .ds_prebuilt_ops.spec.names import ANY
from .errors import FactoryError
from .index import Index, StaticIndex, changes, companions
from .index.record import Record
from .job import Job
from .provision import deepspeed, stock


def record_of(job: Job, index: StaticIndex, blueprint: Blueprint) -> Record | None:
    """Raises if the index has the cell's revision, from other inputs."""
    record = index.record(blueprint.filename)
    if record is not None:
        published = record.binary.inputs if record.binary else {}
        changes.refuse_changes(record, inputs_given(job, blueprint, published), blueprint.cell)
    return record


def refuse_changes(job: Job, cell: PlannedCell, index: StaticIndex) -> None:
    if not isinstance(cell, Forecast):
        record_of(job, index, resolve(job, cell))


def wheels_of(job: Job, cells: Sequence[PlannedCell], index: StaticIndex) -> dict[PlannedCell, str]:
    """Return the wheels of the cells that need no work. It needs no network and no backend."""
    found, releases = {}, set()
    for cell in cells:
        if isinstance(cell.deepspeed, Checkout | GitRevision):
            continue  # A fork has to be fetched first.
        # build_cell will report an error, as that cell's failure.
        with contextlib.suppress(FactoryError):
            blueprint = resolve(replace(job, offline=True), cell)
            record = record_of(job, index, blueprint)
            if record and record.verified:
                if cell.deepspeed not in releases:
                    add_companions(job, index, blueprint.target)
                    releases.add(cell.deepspeed)
                found[cell] = blueprint.filename
    if found:
        index.refresh(found.values())  # Their publisher may have died before the pages.
    return found


def add_companions(job: Job, index: Index, target: Target, nearby: Path | None = None) -> None:
    """Add the loader, and the DeepSpeed release that the wheel pins, if it pins one."""
    companions.add_loader(job, index, nearby)
    if target.deepspeed_is_release and target.deepspeed != ANY:
        make = partial(_stock_wheel, job, target.deepspeed)
        companions.add(index, "deepspeed", target.deepspeed, make, nearby)


def _stock_wheel(job: Job, release: str) -> Path:
    return stock.wheel(job, deepspeed.fetch(job, Release(release)))
