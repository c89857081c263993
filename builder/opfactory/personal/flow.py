"""Gives an environment the wheel that it needs, and says what the user should know of that."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import matrix
from ..cell import host_arch
from ..ds_prebuilt_ops.loading import sources
from ..ds_prebuilt_ops.spec.fit import public
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import BUILD_COMMAND, PERSONAL
from ..errors import FactoryError, InputError, NoNetworkError
from ..existing import Existing
from ..job import Job
from ..provision import existing
from . import choice, location, shelf, target
from .choice import Choice
from .indexes import Indexes, describe_yank
from .needs import Needs, Present


@dataclass(frozen=True)
class Outcome:
    origin: str
    """How the wheel was come by, in a few words."""
    manifest: Manifest
    notes: list[str]
    is_healthy: bool
    report: str
    """What ``doctor`` printed."""


def install(
    job: Job,
    python: str,
    ops: Sequence[str],
    gpu_arch: Sequence[str],
    index_url: str | None,
    rebuild: bool = False,
    *,
    exact: bool = False,
    revision: int | None = None,
    wheelhouse: Path | None = None,
) -> Outcome:
    with job.cache.scratch() as scratch:
        found = existing.inspect(job, python, python)
        job = replace(job, recipes=existing.recipes_for(job.recipes, found))
        indexes = Indexes(job, found, index_url, revision, scratch)
        present = list(_present(job, found, indexes, needs_files=bool(wheelhouse)))
        needs = Needs.of(job, found, present, ops, gpu_arch, only_exact=exact)
        target.check_installable(job, found)
        if wheelhouse:
            shelf.check_wheelhouse(wheelhouse)

        chosen = [] if rebuild else needs.reuse(job, indexes)
        if revision is not None and all(one.manifest.revision != revision for one in chosen):
            raise FactoryError(f"no index has a wheel of revision {revision} that fits here.")
        try:
            chosen = needs.complete(job, indexes, chosen)
        except NoNetworkError as error:
            advice = _elsewhere(found, ops, gpu_arch, needs.insists_on_exact)
            raise NoNetworkError(f"{error}\n{advice}") from error

        new = [shelf.keep(job, one.wheel) for one in chosen if one.wheel]
        if changed := [shelf.loader(job), *new] if target.needs_loader(found) else new:
            target.install(job, found, changed)
        notes = [*map(describe_yank, indexes.unreplaced_yanks()), *_notes(chosen)]
        manifests = {one.manifest.target.distribution: one.manifest for one in chosen}
        for other in present:
            name = other.manifest.target.distribution
            if other.is_yanked and name not in manifests:
                target.uninstall(job, found, name)
                notes.append(f"Removed {name} {other.manifest.version}, which was yanked.")
            else:
                manifests.setdefault(name, other.manifest)
        notes += _passing_on(job, found, manifests.values(), wheelhouse)
        first = next((one for one in chosen if one.wheel), chosen[0])
        return Outcome(first.origin, first.manifest, notes, *target.doctor(job, found))


def without_environment(
    job: Job, release: str, ops: Sequence[str], gpu_arch: Sequence[str], wheelhouse: Path
) -> Outcome:
    """Fill a wheelhouse for another machine, with the portable wheel for its DeepSpeed."""
    cell = matrix.lone_portable_cell(release, gpu_arch, ops, True, job.recipes)
    if cell is None:
        raise InputError(
            f"no portable wheel has these ops and GPUs for DeepSpeed {release}. Check --deepspeed, "
            "--ops and --gpu-arch. For an exact wheel, install the same torch and DeepSpeed here, "
            "and leave out --deepspeed."
        )
    shelf.check_wheelhouse(wheelhouse)
    wheel = choice.build_cell(job, cell)
    shelf.fill_wheelhouse(wheelhouse, [shelf.loader(job), wheel.path])
    return Outcome("built", wheel.manifest, [_how_to_use(wheelhouse)], True, "")


def _present(job: Job, found: Existing, indexes: Indexes, needs_files: bool) -> Iterator[Present]:
    for wheel in filter(None, (target.installed_wheel(found, kind) for kind in (False, True))):
        manifest = wheel.manifest
        if not sources.wheel_differences(manifest, found.environment):
            is_yanked = indexes.yank_of(manifest) is not None
            has_file = not needs_files or shelf.file_of(job, manifest) is not None
            may_stay = target.is_intact(wheel) and has_file and not is_yanked
            yield Present(manifest, may_stay, is_yanked)


def _passing_on(
    job: Job, found: Existing, manifests: Iterable[Manifest], wheelhouse: Path | None
) -> Iterator[str]:
    """Fill the wheelhouse, and say how that or a project gets the installed wheels."""
    project = location.project_of(found.prefix)
    if not (wheelhouse or project):
        return
    files = [shelf.loader(job)]
    for manifest in manifests:
        if path := shelf.file_of(job, manifest):
            files.append(path)
        elif wheelhouse:
            name = f"{manifest.target.distribution} {manifest.version}"
            yield f"The wheelhouse lacks {name}, which was installed in another way."
    if wheelhouse:
        files = shelf.fill_wheelhouse(wheelhouse, files)
        yield _how_to_use(wheelhouse)
    if project and not all(map(project.locks, files[1:])):
        yield f"To make the ops part of the project, run: {project.line_to_add(files)}"


def _elsewhere(found: Existing, ops: Sequence[str], gpu_arch: Sequence[str], is_exact: bool) -> str:
    release = public(found.deepspeed.version)
    words = ["--exact"] if is_exact else ["--deepspeed", release]
    words += ["--wheelhouse", "wheels", *(f"--ops={name}" for name in ops)]
    words += [f"--gpu-arch={name}" for name in gpu_arch or (["auto"] if is_exact else [])]
    same = f", with Python {found.python}, torch {found.torch.version} and DeepSpeed {release},"
    return (
        f"Build the wheel on another {host_arch()} machine{same if is_exact else ''} "
        f"that has a network: {BUILD_COMMAND} {shlex.join(words)}\n"
        "Then bring that folder here, and run the line that it prints."
    )


def _how_to_use(wheelhouse: Path) -> str:
    # Two wheels that were built here can have one version, so pip must not go by that.
    words = ["--force-reinstall", "--no-index", "--find-links", str(wheelhouse)]
    words += ["-r", str(wheelhouse / shelf.REQUIREMENTS)]
    return f"To install from the wheelhouse, run: pip install {shlex.join(words)}"


def _notes(chosen: list[Choice]) -> Iterator[str]:
    replace_it = f"To replace it, run: {BUILD_COMMAND} --rebuild"
    for one in chosen:
        order, manifest = one.order, one.manifest
        if faults := order.faults(manifest):
            yield f"This wheel is known to be faulty. {'; '.join(faults)}.\n{replace_it}"
        elif changes := order.changes_since(manifest):
            yield f"It was built from other inputs. {'; '.join(changes)}.\n{replace_it}"
        if len(chosen) == 1 and (lacking := order.lacking(manifest, order.cell.ops)):
            yield f"The index's wheel lacks {', '.join(lacking)}. Name what you need with --ops."
        if manifest.revision == PERSONAL and order.gpu_arch:
            yield (
                f"It has code only for the GPU architectures {' '.join(manifest.gpu_arch)}. "
                f"For all of them, run: {BUILD_COMMAND} --gpu-arch auto"
            )
        elif manifest.revision != PERSONAL and one.is_built_here:
            yield f"To share it with an index: opfactory publish {one.wheel} --to INDEX"
