"""Decides whether a cell has to be built, and whether its wheel then goes onto the index."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import identity
from ..blueprint import Blueprint, inputs_given, resolve
from ..cache import digest
from ..cell import AUTO, PlannedCell, PortableCell, Releases
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import FactoryError
from ..index import ConflictError, StaticIndex, attempts, changes, companions
from ..index.attempts import Attempt
from ..index.record import Binary, Record
from ..job import Job
from ..verified import Verified
from .history import History, manifest_in, newest_offered, ops_of


@dataclass(frozen=True)
class Standing:
    """How a cell stands with an index."""

    cell: PlannedCell
    """As the plan has it."""
    inputs: dict[str, Any]
    """Those of that cell, with any releases that are withheld."""
    blueprint: Blueprint
    """That of the wheel, with its revision as a number."""
    record: Record | None
    """None while the wheel has to be built."""
    is_new: bool = False
    withheld: tuple[str, ...] = ()
    """Releases that ``blueprint`` leaves out, since their ops came out as yanked ones."""

    @property
    def is_done(self) -> bool:
        """A wheel that was copied in by hand, or whose publisher died, has yet to be verified."""
        return bool(self.record and self.record.verified)


def standing(job: Job, cell: PlannedCell, blueprint: Blueprint, history: History) -> Standing:
    """Raises if the index has the cell's fixed revision, from other inputs."""
    found = Standing(cell, blueprint.inputs, blueprint, None)
    if cell.revision != AUTO:
        record = history.index.record(blueprint.filename)
        if record is not None:
            published = record.binary.inputs if record.binary else {}
            changes.refuse_changes(record, inputs_given(job, blueprint, published), blueprint.cell)
        return replace(found, record=record)
    wheels = history.of(blueprint.target)
    if wheels and _is_current(job, history.index, found, wheels):
        return _at(job, found, max(wheels), wheels[max(wheels)])
    return _at(job, found, max(wheels, default=0) + 1)


def submit(
    job: Job, index: StaticIndex, before: Standing, wheel: Path, verified: Sequence[Verified]
) -> Standing:
    """Offer an index the wheel of a blueprint. Unless the result is done, another is needed."""
    is_auto = before.cell.revision == AUTO and before.record is None
    filename, data = before.blueprint.filename, wheel.read_bytes()
    manifest = manifest_in(data, before.blueprint.target)
    if is_auto and (instead := _hold_back(job, History(index), before, manifest)):
        return instead
    companions.add_supplements(index, wheel, manifest)
    try:
        index.add(filename, data, verified)
    except ConflictError:
        if is_auto:
            return _overtaken(job, History(index), before)
        raise
    if is_auto:
        _remember(index, before, History(index).of(before.blueprint.target), filename)
    return replace(before, record=index.record(filename), is_new=before.record is None)


def _is_current(job: Job, index: StaticIndex, wanted: Standing, wheels: dict[int, Record]) -> bool:
    """Whether the newest wheel is all that a build could give."""
    newest = wheels[max(wheels)]
    binary, last = _binary(newest), attempts.after(index.store, newest.filename)
    if last and last == _attempt(wanted, wheels, newest.filename, last.withheld):
        return True
    if _is_outdated(job, binary, wanted):
        return False
    # Another factory may mend what was yanked or had failed. Only a build can tell.
    if last:
        is_same_factory = last.factory == identity.of_factory()
    else:
        is_same_factory = binary.inputs.get("factory") == wanted.inputs["factory"]
    return is_same_factory or (newest.yanked is None and not binary.failed)


def _is_outdated(job: Job, binary: Binary, wanted: Standing) -> bool:
    """A fault counts only if this factory is free of it, or each run would add a revision."""
    inputs = wanted.blueprint.inputs
    then, now = (
        set(job.recipes.faults_of(binary.target, binary.ops, one))
        for one in (binary.inputs, inputs)
    )
    return bool(then - now or changes.between(binary.inputs, inputs))


def _hold_back(job: Job, history: History, before: Standing, manifest: Manifest) -> Standing | None:
    """Say how the cell stands if its new wheel is not to be published."""
    cell, target = before.blueprint.cell, before.blueprint.target
    wheels = history.of(target)
    if not wheels:
        return None
    if max(wheels) >= cell.revision:
        return _overtaken(job, history, before)
    newest = wheels[max(wheels)]
    if not (_is_outdated(job, _binary(newest), before) or _mends(history, newest, manifest)):
        job.progress(f"this opfactory does no better than revision {max(wheels)}")
        _remember(history.index, before, wheels, newest.filename)
        return _at(job, before, max(wheels), newest)
    yanked = history.with_yanked_ops(ops_of(manifest), target)
    if not yanked:
        return None
    before = replace(before, withheld=tuple(sorted({*before.withheld, *yanked}, key=numbers)))
    offered, rest = newest_offered(wheels), tuple(one for one in cell.releases if one not in yanked)
    served = _binary(offered).releases if offered else []
    if isinstance(cell, PortableCell) and set(served) < set(rest) < set(cell.releases):
        narrowed = replace(cell, deepspeed=Releases(rest, cell.forks))
        job.progress(f"leaving out DeepSpeed {', '.join(before.withheld)}, whose ops were yanked")
        return replace(before, blueprint=resolve(job, narrowed))
    _remember(history.index, before, wheels, newest.filename)
    raise FactoryError(
        f"nothing was published: the ops of DeepSpeed {', '.join(before.withheld)} came out as "
        "those of a yanked revision. Mend them in the recipes, or take those releases out of the "
        f"matrix. If the ops are sound, build once with `revision: {cell.revision}`."
    )


def _mends(history: History, old: Record, new: Manifest) -> bool:
    """Whether a wheel from the same inputs is worth a revision."""
    if old.yanked is not None:
        return ops_of(new) != history.ops_in(old, new.target)
    then, now = (
        {(release, op) for release, ops in failed.items() for op in ops}
        for failed in (_binary(old).failed, new.failed)
    )
    return now < then


def _overtaken(job: Job, history: History, before: Standing) -> Standing:
    """Another builder has taken the revision. Its wheel may do; else the next number is ours."""
    cell, wheels = before.cell, history.of(before.blueprint.target)
    job.progress(f"another build has published revision {max(wheels)} meanwhile")
    theirs = _binary(wheels[max(wheels)]).releases
    if lacking := [release for release in theirs if release not in cell.releases]:
        raise FactoryError(
            f"another build has just published revision {max(wheels)} with DeepSpeed "
            f"{', '.join(lacking)}, which this one would drop. Run this again."
        )
    return standing(job, cell, resolve(job, cell), history)


def _at(job: Job, found: Standing, revision: int, record: Record | None = None) -> Standing:
    blueprint = found.blueprint
    if blueprint.cell.revision != revision:
        job = replace(job, recipes=blueprint.recipes)
        blueprint = resolve(job, replace(blueprint.cell, revision=revision))
    return replace(found, blueprint=blueprint, record=record)


def _remember(index: StaticIndex, tried: Standing, wheels: dict[int, Record], wheel: str) -> None:
    attempts.keep(index.store, _attempt(tried, wheels, wheel, tried.withheld))


def _attempt(
    tried: Standing, wheels: dict[int, Record], wheel: str, withheld: Sequence[str]
) -> Attempt:
    yanked = [number for number, record in wheels.items() if record.yanked is not None]
    return Attempt(wheel, digest(tried.inputs), identity.of_factory(), yanked, list(withheld))


def _binary(record: Record) -> Binary:
    if record.binary is None:
        raise FactoryError(f"{record.filename} on the index has no manifest. Remove it.")
    return record.binary
