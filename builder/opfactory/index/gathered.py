"""records.json, which holds every record of an index.

It is plain JSON, written with a record on each line and ``verified`` last. That list is most of a
record and is the same for thousands of wheels, so each distinct one is read once.
"""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass, field

from ..ds_prebuilt_ops.spec.manifest import from_fields
from ..verified import Verified
from .record import DAMAGE, FORMAT, Record, check_format

FILENAME = "records.json"

_START, _BETWEEN, _END = b'{"format": %d, "records": [\n' % FORMAT, b",\n", b"\n]}"
_LAST_KEY = b', "verified": '


@dataclass(frozen=True)
class Gathered:
    data: bytes | None = None
    records: dict[str, Record] = field(default_factory=dict)
    lines: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: bytes | None) -> Gathered:
        """A damaged file gives no records. They are gathered again from beside the wheels."""
        try:
            if data and data.startswith(_START) and data.endswith(_END):
                # The file may have 100 MB, so it is copied as seldom as can be.
                rows = data.split(_BETWEEN)
                rows[0] = rows[0].removeprefix(_START)
                rows[-1] = rows[-1].removesuffix(_END)
                pairs = [(_record(line), line) for line in rows]
                lines = {record.filename: line for record, line in pairs}
                return cls(data, {record.filename: record for record, _ in pairs}, lines)
            content = json.loads(data or b"")
            check_format(content, f"the index's {FILENAME}")
            return cls(data, {row["filename"]: Record.from_json(row) for row in content["records"]})
        except DAMAGE:
            return cls(data)

    def with_records(self, records: dict[str, Record]) -> Gathered:
        lines = {
            name: (record is self.records.get(name) and self.lines.get(name)) or _line(record)
            for name, record in records.items()
        }
        rows = list(lines.values()) or [b""]
        rows[0] = _START + rows[0]
        rows[-1] += _END
        return Gathered(_BETWEEN.join(rows), records, lines)


def _line(record: Record) -> bytes:
    row = record.to_json()
    row["verified"] = row.pop("verified")
    return json.dumps(row).encode()


def _record(line: bytes) -> Record:
    rest, _, verified = line.rpartition(_LAST_KEY)
    return Record.from_json(json.loads(rest + b', "verified": []}'), _verified(verified[:-1]))


@functools.lru_cache(1024)
def _verified(text: bytes) -> list[Verified]:
    return [from_fields(Verified, row) for row in json.loads(text)]
