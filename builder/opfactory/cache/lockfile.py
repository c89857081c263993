"""The lock file, which pins every download by hash. See docs/reference/formats.md."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from ..errors import InputError

FORMAT = 1

Pin = dict[str, str]
"""A ``name`` and ``version``, with a ``sha256``, or for a git revision its ``commit``."""


@dataclass
class Lock:
    path: Path | None = None
    """None pins downloads only for as long as the cache holds them."""
    groups: dict[str, list[Pin]] = field(default_factory=dict)
    """Each holds packages that were resolved together."""

    @classmethod
    def beside(cls, matrix: Path) -> Lock:
        path = matrix.with_suffix(".lock")
        return cls(path, _read(path))

    def record(self, group: str, pins: list[Pin]) -> None:
        """Add a group. One that is there, or that another build has added, never changes."""
        if self.path is None or group in self.groups:
            return
        self.groups[group] = pins
        # Beside the file, since builds that share it may not share a cache.
        with FileLock(self.path.with_name(f".{self.path.name}.guard")):
            self.groups |= _read(self.path)
            staged = self.path.with_name(f".{self.path.name}.next")
            staged.write_text(_text(self.groups))
            staged.replace(self.path)

    def mismatch(self, group: str, what: str) -> str:
        return (
            f"{what} does not match its hash in {self.path}. Nothing was built from it. Find out "
            f"why it changed; to accept that, remove the group {group!r} from that file."
        )


def _read(path: Path) -> dict[str, list[Pin]]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if content["format"] > FORMAT:
            raise InputError(f"{path} has format {content['format']}. Upgrade opfactory.")
        groups: dict[str, list[Pin]] = content["groups"]
        for name, pins in groups.items():
            if not pins or not all(map(_is_pin, pins)):
                raise ValueError(f"the group {name!r} has an incomplete entry, or none")
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a valid lock file ({error}). Restore it, or remove it to pin anew."
        ) from error
    return groups


def _is_pin(pin: Pin) -> bool:
    values = [pin.get("name"), pin.get("version"), pin.get("sha256") or pin.get("commit")]
    return all(isinstance(value, str) and value and "\n" not in value for value in values)


def _text(groups: dict[str, list[Pin]]) -> str:
    """JSON with one pin to a line, so that a diff shows what changed."""
    blocks = (
        f"  {json.dumps(name)}: [\n" + ",\n".join(f"   {json.dumps(pin)}" for pin in pins) + "\n  ]"
        for name, pins in sorted(groups.items())
    )
    return f'{{\n "format": {FORMAT},\n "groups": {{\n' + ",\n".join(blocks) + "\n }\n}\n"
