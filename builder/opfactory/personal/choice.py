"""Comes by the wheel for an environment: from an index, from an earlier run, or by a build."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .. import matrix, pipeline
from ..backends import HostBackend
from ..blueprint import resolve
from ..cell import Cell, Installed
from ..ds_prebuilt_ops.loading import gpu
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..errors import FactoryError, NoNetworkError
from ..job import Job
from ..provision import existing
from ..provision.pinned import TamperedError
from ..system import resources
from ..verify import OpenWheel, execution, stage
from . import shelf
from .indexes import Indexes, describe_yank
from .order import Order


@dataclass(frozen=True)
class Choice:
    origin: str
    """How the wheel was come by, in a few words."""
    order: Order
    manifest: Manifest
    wheel: Path | None
    """None if it is installed already."""
    is_built_here: bool = False


def reuse(job: Job, order: Order, intact: Manifest | None, indexes: Indexes) -> Choice | None:
    """``intact`` is the wheel of the order's kind that is installed, if that may stay."""
    for choice in _candidates(job, order, intact, indexes):
        if _works_on_this_gpu(job, choice):
            return choice
    return None


def _candidates(
    job: Job, order: Order, intact: Manifest | None, indexes: Indexes
) -> Iterator[Choice]:
    is_portable, faulty = order.cell.is_portable, []
    for wheel in indexes.wheels(is_portable):
        if not order.suits(wheel.manifest, order.ops):
            continue
        choice = Choice("installed from the index", order, wheel.manifest, wheel.path)
        if wheel.manifest == intact:
            yield Choice("already installed", order, intact, None)
            intact = None  # It has been tried.
        elif order.faults(wheel.manifest):
            faulty.append(choice)
        else:
            yield choice

    if intact and order.suits(intact, order.cell.ops):
        changes = order.changes_since(intact)
        # A team's wheel may come from the team's own recipes, so only one built here is replaced.
        earlier = (wheel.manifest for wheel in shelf.built_earlier(job, order.found, is_portable))
        if changes and intact in earlier:
            job.progress(f"the installed wheel is out of date. {'; '.join(changes)}")
        else:
            yield Choice("already installed", order, intact, None)

    for wheel in shelf.built_earlier(job, order.found, is_portable):
        manifest = wheel.manifest
        if order.suits(manifest, order.cell.ops) and not (
            order.faults(manifest) or order.changes_since(manifest) or indexes.yank_of(manifest)
        ):
            yield Choice("installed from an earlier run", order, manifest, wheel.path, True)
    # Its faults are named with the result. Whether they are worth a build is for the user to say.
    yield from faulty


def build(job: Job, exact: Order | None, portable: Order | None, indexes: Indexes) -> Choice:
    """Build the portable wheel if there can be one. If that fails, build the exact one."""
    if portable and existing.has_released_deepspeed(job, portable.found):
        try:
            return _unless_yanked(portable, build_cell(job, portable.cell), indexes)
        except FactoryError as error:
            is_general = isinstance(error, NoNetworkError | TamperedError)
            if exact is None or is_general or resources.is_disk_full(error):
                raise
            job.progress(f"the portable wheel will not do here, so an exact one is built: {error}")
    if exact is None:
        raise FactoryError(
            "this DeepSpeed is no release, so it needs an exact wheel, and none can be built for "
            "this Python and torch. Install a release of DeepSpeed."
        )
    cell = existing.with_origins(job, exact.cell, exact.found, only_there=False)
    if isinstance(cell.deepspeed, Installed):
        job.progress("this DeepSpeed's op sources are no release's, so the wheel fits only it")
    matrix.check_named_ops(cell, job.recipes)
    return _unless_yanked(exact, build_cell(job, cell), indexes)


def build_cell(job: Job, cell: Cell) -> OpenWheel:
    gpus = f", for the GPU architectures {' '.join(cell.gpu_arch)}" if cell.gpu_arch else ""
    job.progress(f"building {', '.join(cell.ops)}{gpus}")
    blueprint = resolve(job, cell)
    with job.cache.scratch() as scratch:
        job = replace(job, emulates=False)
        built, verified = pipeline.produce(job, blueprint, HostBackend(), scratch)
        # Without a record of checks, `publish` makes them all, if it can fetch the stack.
        return shelf.keep_built(job, built, [] if blueprint.target.is_of_releases else verified)


def _works_on_this_gpu(job: Job, choice: Choice) -> bool:
    """A portable wheel's GPU ops may never have met this torch and this driver."""
    cell, found = choice.order.cell, choice.order.found
    if not (cell.is_portable and cell.gpu_arch and gpu.candidates()):
        return True
    if choice.wheel:
        stack = existing.to_run_in(found)
        outcomes = execution.on_this_cpu(job, OpenWheel.read(choice.wheel), stack, None)
    elif found.loader_version is None:
        return False  # Without a loader that works, it cannot be checked where it is.
    else:
        outcomes = execution.where_installed(job, found.executable)
    for failure in (failures := stage.failures(outcomes)):
        job.progress(f"the portable wheel, {choice.manifest.version}, is passed over: {failure}")
    return not failures


def _unless_yanked(order: Order, wheel: OpenWheel, indexes: Indexes) -> Choice:
    if offer := indexes.yank_of(wheel.manifest):
        raise FactoryError(
            f"{describe_yank(offer)}\nBuilding gave ops of that wheel, so nothing was changed. Ask "
            "the index's owner for a new revision."
        )
    return Choice("built and installed", order, wheel.manifest, wheel.path, is_built_here=True)
