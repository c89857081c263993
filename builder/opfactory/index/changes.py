"""Compares a cell with what an index has published of it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..cell import Installed, PlannedCell
from ..ds_prebuilt_ops.spec.fit import Target
from ..errors import FactoryError
from ..job import Job
from .interface import Index
from .record import Record


def between(built: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    """Say how a wheel's inputs differ from those that a build would have now."""
    # A newer factory outdates no wheel. recipes/faults.yaml names those that should be replaced.
    built = {"plain": False, **built, "factory": wanted.get("factory")}
    built.pop("sets", None)  # Its ops count, and not the words that named them.
    return [
        f"{key}: was {_show(built[key])}, is now {_show(value)}"
        for key, value in wanted.items()
        if built.get(key, value) != value
    ]


def refuse_changes(record: Record, inputs: dict[str, Any], cell: PlannedCell) -> None:
    published = record.binary.inputs if record.binary else {}
    changes = "".join(f"\n  - {line}" for line in between(published, inputs))
    if changes:
        following = cell.revision + 1
        by_flag = isinstance(cell.deepspeed, Installed)
        fix = (
            f"Add --revision {following}."
            if by_flag
            else f"Set `revision: {following}` in the matrix. `revision: auto` does that by itself."
        )
        raise FactoryError(
            f"revision {cell.revision} of this cell is already published, from other inputs:"
            f"{changes}\nA published wheel never changes. {fix}"
        )


def warn_of_dropped_ops(
    job: Job,
    index: Index,
    target: Target,
    revision: int,
    ops: Collection[str],
    inputs: dict[str, Any],
) -> None:
    """A portable wheel also drops ops with a release. Its ``inputs`` name its releases."""
    earlier = index.before(target, revision)
    if earlier is None:
        return
    lost = (one for one in earlier.releases if one not in inputs["deepspeed"])
    dropped = {
        "ops": sorted(set(earlier.ops) - set(ops)),
        "deepspeed": [f"DeepSpeed {release}" for release in lost],
    }
    for key, names in dropped.items():
        if names:
            job.progress(
                f"warning: revision {revision} drops {', '.join(names)}, which the revision before "
                "it has. Jobs that use them may fail once they upgrade. If that is not meant, add "
                f"them to `{key}`; a revision that is already published can be yanked."
            )


def _show(value: object) -> str:
    return f"[{', '.join(value)}]" if isinstance(value, list) else str(value)
