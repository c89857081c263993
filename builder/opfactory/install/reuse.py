"""Chooses among the wheels that exist: the resolver's, the installed ones, and earlier builds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..ds_prebuilt_ops.loading import gpu
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..provision.environments import AsInstalled
from ..verify import OpenWheel, execution, stage
from . import wheel_cache
from .offers import Offers
from .requirement import WheelRequirement


@dataclass(frozen=True)
class Candidate:
    origin: str
    """How the wheel was come by, in a few words."""
    manifest: Manifest
    wheel: Path | None
    """None if it is installed already."""
    is_built_here: bool = False


def choose(requirement: WheelRequirement, offers: Offers) -> list[Candidate]:
    """Return at most one of each kind: the first pair that lacks the fewest ops."""
    revision = requirement.options.revision
    built = dict(wheel_cache.built_earlier(requirement.job, requirement.found))
    options = [list(_options(requirement, kind, offers, built)) for kind in requirement.kinds]
    for own in options if revision else ():
        if named := [one for one in own if one and one.manifest.revision == revision]:
            own[:] = named[:1]
            break
    while True:
        pairs = ([one for one in pair if one] for pair in itertools.product(*options))
        best = min(pairs, key=lambda pair: len(requirement.lacking([one.manifest for one in pair])))
        if not best or _works_on_this_gpu(requirement, best[-1]):
            return best
        options[-1] = [one for one in options[-1] if one is not best[-1]] or [None]


def _options(
    requirement: WheelRequirement, kind: str, offers: Offers, built: dict[Path, Manifest]
) -> Iterator[Candidate | None]:
    """The best first. None comes before the earlier builds, which are taken only if needed."""

    def is_usable(manifest: Manifest) -> bool:
        return manifest.target.kind == kind and requirement.fits(manifest)

    installed = [one.manifest for one in requirement.present.values() if not one.flaw]
    installed = list(filter(is_usable, installed))
    if requirement.options.wheelhouse:  # That needs the file.
        installed = [one for one in installed if wheel_cache.files_of(requirement.job, one)]
    for wheel in (wheel for wheel in offers.chosen if is_usable(wheel.manifest)):
        if wheel.manifest in installed:
            yield Candidate("already installed", installed.pop(), None)
        else:
            yield Candidate("installed from the index", wheel.manifest, wheel.path)
    earlier = {path: manifest for path, manifest in built.items() if is_usable(manifest)}
    for manifest in installed:
        # A team's wheel may come from the team's own recipes, so only one built here is replaced.
        if manifest in earlier.values() and (changes := requirement.changes_since(manifest)):
            requirement.job.progress(f"the installed wheel is out of date. {'; '.join(changes)}")
        else:
            yield Candidate("already installed", manifest, None)
    yield None
    for path, manifest in earlier.items():
        if not (requirement.changes_since(manifest) or offers.yank_of(manifest)):
            yield Candidate("installed from an earlier run", manifest, path, is_built_here=True)


def _works_on_this_gpu(requirement: WheelRequirement, candidate: Candidate) -> bool:
    """A portable wheel's GPU ops may never have met this torch and this driver."""
    job, found, manifest = requirement.job, requirement.found, candidate.manifest
    has_gpu_op = found.torch.flavour.is_cuda and any(op.gpu_arch for op in manifest.ops)
    if not (manifest.target.kind == "portable" and has_gpu_op and gpu.candidates()):
        return True
    if candidate.wheel:
        environment = AsInstalled(found).install(job)
        results = execution.on_this_cpu(job, OpenWheel.read(candidate.wheel), environment, None)
    elif found.loader_version is None:
        return False  # Without a loader that works, it cannot be checked where it is.
    else:
        results = execution.where_installed(job, found.executable, manifest)
    for failure in (failures := stage.failures(results)):
        job.progress(f"the portable wheel, {manifest.version}, is passed over: {failure}")
    return not failures
