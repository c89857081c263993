"""Builds the ops that no wheel in hand has: as a portable wheel if it can, else an exact one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import matrix, pipeline
from ..backends import HostBackend
from ..blueprint import resolve
from ..cell import Cell, ExactCell, Installed, PortableCell, Releases
from ..errors import FactoryError, NoNetworkError
from ..job import Job
from ..provision import conda, existing
from ..provision.pinned import TamperedError
from ..system import resources
from ..verify import OpenWheel
from . import graft, wheel_cache
from .offers import Offers, describe_yank
from .requirement import WheelRequirement
from .reuse import Candidate


def complete(
    requirement: WheelRequirement, offers: Offers, reused: Sequence[Candidate]
) -> list[Candidate]:
    job, in_hand = requirement.job, {one.manifest.target.kind: one for one in reused}

    def missing() -> set[str]:
        return requirement.missing([one.manifest for one in in_hand.values()])

    # Jobs take an op from the exact wheel first, so one that cannot stay is built again.
    old = None if "exact" in in_hand else requirement.present.get("exact")
    for_exact = requirement.ops_in([old.manifest] if old and old.flaw != "yanked" else [])
    for_portable = (missing() & requirement.portable_ops()) - for_exact
    if others := missing() - for_portable:  # A wrong name is refused before any build.
        matrix.check_named_ops(_exact_cell(requirement, others), job.recipes)
    if missing() or for_exact:
        conda.check_reachable(job)
    cell = requirement.portable_cell
    if cell and for_portable:
        if not existing.has_released_deepspeed(job, requirement.found):
            fork = Installed(cell.releases[0], requirement.found)
            cell = replace(cell, deepspeed=Releases((), (fork,)))
        try:
            wheel = _portable(requirement, cell, for_portable, in_hand.get("portable"))
            in_hand["portable"] = _built(wheel, offers)
        except FactoryError as error:
            if isinstance(error, NoNetworkError | TamperedError) or resources.is_disk_full(error):
                raise
            job.progress(f"the portable wheel will not do here, so an exact one is built: {error}")
    if for_exact := for_exact | missing():
        replaced = [in_hand["exact"].manifest] if "exact" in in_hand else []
        exact = _exact_cell(requirement, for_exact | requirement.ops_in(replaced))
        if isinstance(exact.deepspeed, Installed):
            job.progress("this DeepSpeed's op sources are no release's, so the wheel fits only it")
        in_hand["exact"] = _built(build_cell(job, exact), offers)
    return list(in_hand.values())


def _portable(
    requirement: WheelRequirement, cell: PortableCell, ops: set[str], base: Candidate | None
) -> OpenWheel:
    """Of a fork, only the ops are compiled that the wheel in hand lacks."""
    job, found = requirement.job, requirement.found
    few = requirement.narrowed(cell, ops)
    if cell.forks and base and graft.takes_grafts(base.manifest, few.cuda):
        job.progress("this DeepSpeed's sources are no release's; keeping the ops that still fit")
        return build_cell(job, few, partial(graft.write, job.recipes, found, base))
    return build_cell(job, cell)


def build_cell(
    job: Job, cell: Cell, finish: Callable[[OpenWheel, Path], Path] | None = None
) -> OpenWheel:
    """``finish`` makes the wheel to keep of the verified one, in that folder."""
    gpus = f", for the GPU architectures {' '.join(cell.gpu_arch)}" if cell.gpu_arch else ""
    job.progress(f"building {', '.join(cell.ops)}{gpus}")
    blueprint = resolve(job, cell)
    with job.cache.scratch() as scratch:
        job = replace(job, emulates=False)
        built, verified = pipeline.produce(job, blueprint, HostBackend(), scratch)
        built = finish(OpenWheel.read(built), scratch) if finish else built
        # Without a record of checks, `publish` makes them all, if it can fetch the stack.
        return wheel_cache.keep_built(
            job, built, [] if blueprint.target.is_of_releases else verified
        )


def _exact_cell(requirement: WheelRequirement, ops: set[str]) -> ExactCell:
    cell = requirement.exact_cell(ops)
    return existing.with_origins(requirement.job, cell, requirement.found, only_there=False)


def _built(wheel: OpenWheel, offers: Offers) -> Candidate:
    if offer := offers.yank_of(wheel.manifest):
        raise FactoryError(
            f"{describe_yank(offer)}\nBuilding gave ops of that wheel, so nothing was changed. Ask "
            "the index's owner for a new revision."
        )
    return Candidate("built and installed", wheel.manifest, wheel.path, is_built_here=True)
