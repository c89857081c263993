"""Gives an environment the wheels that it needs, and says what the user should know of them."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .. import matrix
from ..cell import host_arch
from ..ds_prebuilt_ops.spec import advice, environment
from ..ds_prebuilt_ops.spec.fit import public
from ..ds_prebuilt_ops.spec.names import BUILD_COMMAND, PERSONAL
from ..errors import FactoryError, InputError, NoNetworkError
from ..existing import Existing
from ..job import Job
from ..matrix import spelling
from ..provision import conda, existing
from ..verify import gpus
from . import building, present, reuse, stock_deepspeed, target, wheel_cache, wheelhouse
from .offers import Offers, describe_yank
from .requirement import Options, WheelRequirement
from .reuse import Candidate


@dataclass(frozen=True)
class Report:
    wheels: list[Candidate]
    notes: list[str]
    is_healthy: bool = True
    doctor: str = ""
    """What that command printed."""


def install(job: Job, python: str, options: Options) -> Report:
    # The factory's own Python may be of another kind than the environment's.
    advice.check_platform(replace(environment.with_packages(None, None, python), python="3"))
    with job.cache.scratch() as scratch:
        found = existing.inspect(job, python, python, options.deepspeed)
        advice.check_platform(found.environment)
        job = replace(job, recipes=existing.recipes_for(job.recipes, found))
        target.check_installable(job, found)
        if options.wheelhouse:
            wheelhouse.check(options.wheelhouse)
        notes = []
        if options.deepspeed and found.deepspeed.folder is None:
            notes = stock_deepspeed.install(job, found, options.deepspeed)
            found = existing.inspect(job, python, python)
        elif options.deepspeed:
            stock_deepspeed.check_version(found, options.deepspeed)
        offers = Offers(job, found, options.index_url, options.revision, scratch)
        installed = present.by_kind(found, offers)
        requirement = WheelRequirement(job, found, options, installed, offers)
        chosen = _obtain(requirement, offers)

        kept = (wheel_cache.keep(job, one.wheel, one.manifest) for one in chosen if one.wheel)
        new = [path for paths in kept for path in paths]
        if changed := [wheel_cache.loader(job), *new] if target.needs_loader(found) else new:
            target.install(job, found, changed)
        notes += [*map(describe_yank, offers.unreplaced_yanks()), *_notes(requirement, chosen)]
        manifests = {one.manifest.target.kind: one.manifest for one in chosen}
        for kind, other in installed.items():
            name, version = other.manifest.target.distribution, other.manifest.version
            if other.flaw and kind not in manifests:
                target.uninstall(job, found, name)
                notes.append(f"Removed {name} {version}, which was {other.flaw}.")
            else:
                manifests.setdefault(kind, other.manifest)
        notes += wheelhouse.pass_on(job, found, manifests.values(), options.wheelhouse)
        # Whoever names GPUs may be on a login node, whose own is of no interest.
        for_gpus = max(manifests.values(), key=lambda one: any(op.gpu_arch for op in one.ops))
        visible = gpus.variables_for(for_gpus) if options.gpu_arch else {}
        return Report(chosen, notes, *target.doctor(job, found, visible))


def without_environment(job: Job, release: str, options: Options) -> Report:
    """Fill a wheelhouse for another machine, with the portable wheel for its DeepSpeed."""
    recipes, folder = job.recipes, options.wheelhouse
    assert folder
    cell = matrix.lone_portable_cell(release, options.gpu_arch, options.ops, True, recipes)
    words = spelling.settings([], options.ops, PERSONAL, recipes)["ops"]
    is_whole = cell and all(recipes.ops.ops[name].portable for name, _ in cell.omitted)
    if not (cell and is_whole and {*cell.ops, *recipes.op_sets}.issuperset(words)):
        raise InputError(
            f"no portable wheel has these ops and GPUs for DeepSpeed {release}. Check --deepspeed, "
            "--ops and --gpu-arch. For an exact wheel, install the same torch and DeepSpeed here, "
            "and leave out --deepspeed."
        )
    wheelhouse.check(folder)
    conda.check_reachable(job)
    wheel = building.build_cell(job, cell)
    wheelhouse.fill(folder, [wheel_cache.loader(job), *wheel.paths])
    return Report([Candidate("built", wheel.manifest, wheel.path)], [wheelhouse.how_to_use(folder)])


def _obtain(requirement: WheelRequirement, offers: Offers) -> list[Candidate]:
    """Return the new wheels first, and of two such the portable one."""
    options = requirement.options
    reused = [] if options.rebuild else reuse.choose(requirement, offers)
    if options.revision and all(one.manifest.revision != options.revision for one in reused):
        raise FactoryError(f"no index has a wheel of revision {options.revision} that fits here.")
    try:
        chosen = building.complete(requirement, offers, reused)
    except NoNetworkError as error:
        missing = requirement.missing([one.manifest for one in reused])
        is_exact = bool(missing - requirement.portable_ops())
        way_out = _elsewhere(requirement.found, options, is_exact)
        raise NoNetworkError(f"{error}\n{way_out}") from error
    return sorted(chosen, key=lambda one: (not one.wheel, one.manifest.target.kind == "exact"))


def _elsewhere(found: Existing, options: Options, is_exact: bool) -> str:
    release = public(found.deepspeed.version)
    words = ["--exact"] if is_exact else ["--deepspeed", release]
    words += ["--wheelhouse", "wheels", *(f"--ops={name}" for name in options.ops)]
    words += [f"--gpu-arch={name}" for name in options.gpu_arch or (["auto"] if is_exact else [])]
    same = f", with Python {found.python}, torch {found.torch.version} and DeepSpeed {release},"
    return (
        f"Build the wheel on another {host_arch()} machine{same if is_exact else ''} "
        f"that has a network: {BUILD_COMMAND} {shlex.join(words)}\n"
        "Then bring that folder here, and run the line that it prints."
    )


def _notes(requirement: WheelRequirement, chosen: Sequence[Candidate]) -> Iterator[str]:
    if lacking := requirement.lacking([one.manifest for one in chosen]) & requirement.optional:
        listed = ", ".join(sorted(lacking))
        yield f"The index's wheel lacks {listed}. Name what you need with --ops."
    for one in chosen:
        manifest = one.manifest
        is_narrow = manifest.gpu_arch and requirement.gpus_for(manifest.target.kind)
        if (
            manifest.revision == PERSONAL
            and is_narrow
            and "auto" not in requirement.options.gpu_arch
        ):
            yield (
                f"It has code only for the GPU architectures {' '.join(manifest.gpu_arch)}. "
                f"For all of them, run: {BUILD_COMMAND} --gpu-arch auto"
            )
        elif manifest.revision != PERSONAL and one.is_built_here:
            yield f"To share it with an index: opfactory publish {one.wheel} --to INDEX"
