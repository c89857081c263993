"""Gives an environment the wheel that it needs, and says what the user should know of that."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import matrix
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
from .order import Order, order_for
from .portable_order import portable_order_for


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
        wheels = filter(None, (target.installed_wheel(found, kind) for kind in (False, True)))
        present = {wheel.manifest.target.is_portable: wheel for wheel in wheels}
        yanked = [one.manifest for one in present.values() if indexes.yank_of(one.manifest)]
        usable = {kind: one.manifest for kind, one in present.items() if one.manifest not in yanked}
        orders = _orders(job, found, usable, ops, gpu_arch, only_exact=exact)
        target.check_installable(job, found)
        if wheelhouse:
            shelf.check_wheelhouse(wheelhouse)

        project = location.project_of(found.prefix)
        needs_file = wheelhouse or (project and not project.has_the_ops)
        chosen = None
        for order in () if rebuild else filter(None, orders):
            kind = order.cell.is_portable
            may_stay = kind in usable and target.is_intact(present[kind]) and not needs_file
            chosen = chosen or choice.reuse(job, order, usable[kind] if may_stay else None, indexes)
        if revision is not None and not (chosen and chosen.manifest.revision == revision):
            raise FactoryError(f"no index has a wheel of revision {revision} that fits here.")
        try:
            chosen = chosen or choice.build(job, *orders, indexes)
        except NoNetworkError as error:
            raise NoNetworkError(f"{error}\n{_elsewhere(found, ops, gpu_arch)}") from error

        files = [shelf.loader(job), *filter(None, [chosen.wheel])]
        for manifest in yanked:  # The loader would go on preferring an exact one.
            target.uninstall(job, found, manifest.target.distribution)
        if changed := files if target.needs_loader(found) else files[1:]:
            target.install(job, found, changed)
        notes = [*map(describe_yank, indexes.unreplaced_yanks()), *_notes(chosen)]
        if wheelhouse:
            files = shelf.fill_wheelhouse(wheelhouse, files)
            notes.append(_how_to_use(wheelhouse))
        if project and chosen.wheel:
            line = shlex.join([project.tool, "add", *map(str, files)])
            notes.append(f"To make the ops part of the project, run: {line}")
        return Outcome(chosen.origin, chosen.manifest, notes, *target.doctor(job, found))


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


def _orders(
    job: Job,
    found: Existing,
    present: dict[bool, Manifest],
    ops: Sequence[str],
    gpu_arch: Sequence[str],
    only_exact: bool,
) -> tuple[Order | None, Order | None]:
    """Return the exact order and the portable one. ``present`` is by whether it is portable."""
    installed = present.get(False)
    portable = (
        None if only_exact else portable_order_for(job, found, present.get(True), ops, gpu_arch)
    )
    if portable and installed and not sources.wheel_differences(installed, found.environment):
        # The loader takes an op from the exact wheel first, so that is the one to keep up to date.
        portable = portable if {op.name for op in installed.ops}.isdisjoint(portable.ops) else None
    try:
        return order_for(job, found, installed, ops, gpu_arch), portable
    except InputError:
        if portable is None:
            raise
        return None, portable


def _elsewhere(found: Existing, ops: Sequence[str], gpu_arch: Sequence[str]) -> str:
    words = ["--deepspeed", public(found.deepspeed.version), "--wheelhouse", "wheels"]
    words += [f"--ops={name}" for name in ops] + [f"--gpu-arch={name}" for name in gpu_arch]
    return (
        f"Build the wheel on a machine that has a network: {BUILD_COMMAND} {shlex.join(words)}\n"
        "Then bring that folder here, and run the line that it prints."
    )


def _how_to_use(wheelhouse: Path) -> str:
    words = [
        "--no-index",
        "--find-links",
        str(wheelhouse),
        "-r",
        str(wheelhouse / shelf.REQUIREMENTS),
    ]
    return f"To install from the wheelhouse, run: pip install {shlex.join(words)}"


def _notes(chosen: Choice) -> Iterator[str]:
    order, manifest = chosen.order, chosen.manifest
    replace_it = f"To replace it, run: {BUILD_COMMAND} --rebuild"
    if faults := order.faults(manifest):
        yield f"This wheel is known to be faulty. {'; '.join(faults)}.\n{replace_it}"
    elif changes := order.changes_since(manifest):
        yield f"It was built from other inputs. {'; '.join(changes)}.\n{replace_it}"
    if lacking := order.lacking(manifest, order.cell.ops):
        yield f"The index's wheel lacks {', '.join(lacking)}. Name what you need with --ops."
    if manifest.revision == PERSONAL and order.gpu_arch:
        yield (
            f"It has code only for the GPU architectures {' '.join(manifest.gpu_arch)}. "
            f"For all of them, run: {BUILD_COMMAND} --gpu-arch auto"
        )
    elif manifest.revision != PERSONAL and chosen.is_built_here:
        yield f"To share it with an index: opfactory publish {chosen.wheel} --to INDEX"
