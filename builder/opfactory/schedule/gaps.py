"""What the wheels of a run lack, whether that run built them or an earlier one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..cell import AUTO, Forecast, PlannedCell
from ..index import StaticIndex, attempts
from ..index.outcomes import BuildOutcome


@dataclass(frozen=True)
class Gaps:
    wheel: str
    is_yanked: bool = False
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    """By release: each op that did not compile or failed its check, and why."""
    unknown: dict[str, list[str]] = field(default_factory=dict)
    """By release: the ops that its builders offer, and that the recipes do not know."""
    withheld: list[str] = field(default_factory=list)
    """The releases whose ops came out as yanked ones."""
    gained: set[str] = field(default_factory=set)
    """The ops that the cell's sets have gained since its fixed revision was published."""

    @property
    def is_failure(self) -> bool:
        return bool(self.failed or self.withheld)


def gaps_of(
    ended: Mapping[PlannedCell, BuildOutcome], index: StaticIndex
) -> dict[PlannedCell, Gaps]:
    records, found = index.records(), {}
    for cell, outcome in ended.items():
        record = records.get(outcome.wheel or "")
        if record is None or record.binary is None:
            continue
        binary, is_auto = record.binary, cell.revision == AUTO
        last = attempts.after(index.store, record.filename) if is_auto else None
        withheld = [one for one in last.withheld if one in cell.releases] if last else []
        # A forecast only guesses at its ops.
        wanted = () if is_auto or isinstance(cell, Forecast) else cell.ops
        gained = set(wanted) - set(binary.inputs.get("ops", wanted))
        is_yanked = record.yanked is not None
        found[cell] = Gaps(
            record.filename, is_yanked, binary.failed, binary.unknown, withheld, gained
        )
    return found
