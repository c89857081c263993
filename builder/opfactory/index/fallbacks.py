"""Lists as yanked those files of the loader that a solver must not fall back to.

Their records do not change, and a pin still finds each.
"""

from __future__ import annotations

from dataclasses import replace

from ..ds_prebuilt_ops.spec.names import BINARY, LOADER, numbers
from . import selector
from .metapackage import FIRST_LOADER
from .record import Record


def withdrawn(records: list[Record]) -> list[Record]:
    """Given all of an index's records, return the loader's."""
    own = [record for record in records if record.project == LOADER]
    binaries = [record for record in records if record.binary and record.is_offered]
    has_no_ops = bool(binaries) and all(record.yanked is not None for record in binaries)
    has_exact = any(record.project == BINARY for record in binaries)
    has_extra = any(".post" in one.version and numbers(one.version) >= FIRST_LOADER for one in own)
    newest_selector = selector.newest(record.filename for record in own)

    def reason(record: Record) -> str | None:
        is_plain = ".post" not in record.version
        if not record.filename.endswith(".whl"):  # A solver would try each selector in turn.
            is_needed = record.filename == newest_selector or record.version.endswith(".post0")
            return None if is_needed else "a newer list of wheels exists; this one still works"
        if is_plain and has_no_ops:  # With --only-binary, an installer never sees the backstop.
            return "every wheel of ops on this index is yanked"
        # ds-prebuilt-ops-locked pins its plain loader, and uv would refuse that if it were yanked.
        if has_extra and numbers(record.version) < FIRST_LOADER and not (is_plain and has_exact):
            return "a newer loader exists; this one still works"
        return None

    return [one if one.yanked is not None else replace(one, yanked=reason(one)) for one in own]
