"""Finds the wheels that an index hands out, although they are known to be faulty."""

from __future__ import annotations

from dataclasses import dataclass

from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.names import REPAIR_COMMAND
from ..recipes import Recipes
from .record import Binary
from .static import StaticIndex


@dataclass(frozen=True)
class Faulty:
    wheel: str
    cell: dict[str, str]
    revision: int
    reason: str
    fix: str


def in_index(index: StaticIndex, recipes: Recipes) -> list[Faulty]:
    """One that is yanked, or has a later revision on offer, has been dealt with."""
    offered = {
        name: record.binary
        for name, record in index.records().items()
        if record.binary and record.is_offered and record.yanked is None
    }
    newest = {
        wheel_name(binary.target, 0): (name, binary)
        for name, binary in sorted(offered.items(), key=lambda item: item[1].revision)
    }
    return [
        Faulty(name, binary.axes, binary.revision, "; ".join(found), _fix(binary))
        for name, binary in newest.values()
        if (found := recipes.faults_of(binary.target, binary.ops, binary.inputs))
    ]


def _fix(binary: Binary) -> str:
    for_env = "run `opfactory build --for-env` with a higher --revision"
    for_matrix = "raise `revision` in the matrix, and run `opfactory build --matrix`"
    if binary.target.torch_fingerprint:
        rebuild = for_env
    elif binary.target.deepspeed_is_release:
        rebuild = for_matrix
    else:
        rebuild = f"{for_matrix}; if the matrix lacks this fork, {for_env}"
    return f"{rebuild}. Users then run: {REPAIR_COMMAND}"
