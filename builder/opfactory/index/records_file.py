"""records.json, which holds every record of an index."""

from __future__ import annotations

import json

from .record import DAMAGE, FORMAT, Record, check_format

FILENAME = "records.json"


def loads(data: bytes | None) -> dict[str, Record]:
    """A damaged file gives no records. They are gathered again from beside the wheels."""
    try:
        content = json.loads(data or b"")
        check_format(content, f"the index's {FILENAME}")
        return {row["filename"]: Record.from_json(row) for row in content["records"]}
    except DAMAGE:
        return {}


def dumps(records: dict[str, Record]) -> bytes:
    rows = [record.to_json() for record in records.values()]
    return json.dumps({"format": FORMAT, "records": rows}).encode()
