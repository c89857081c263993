"""The lock file, which pins downloads and the releases in ranges. See docs/reference/formats.md."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from packaging.specifiers import SpecifierSet

from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import InputError

FORMAT = 2
"""Format 2 added ``releases``. A file without them is written as format 1."""

Pin = dict[str, str]
"""A ``name`` and ``version``, with a ``sha256``, or for a git revision its ``commit``."""
RangeReleases = dict[str, dict[str, list[str]]]
"""By project, and then by range of the matrix: the releases that the range stands for."""


@dataclass
class Lock:
    path: Path | None = None
    """None pins downloads only for as long as the cache holds them."""
    groups: dict[str, list[Pin]] = field(default_factory=dict)
    """Each holds packages that were resolved together."""
    releases: RangeReleases = field(default_factory=dict)

    @classmethod
    def beside(cls, matrix: Path) -> Lock:
        path = matrix.with_suffix(".lock")
        return cls(path, *_read(path))

    def record(self, group: str, pins: list[Pin]) -> None:
        """Add a group. One that is there, or that another build has added, never changes."""
        if self.path is None or group in self.groups:
            return
        self.groups[group] = pins
        with self._rewriting(self.path):
            pass

    def record_releases(self, releases: RangeReleases) -> None:
        """Replace the ranges. Each keeps the releases that another build has added to it."""
        if self.path is None or releases == self.releases:
            return
        with self._rewriting(self.path):
            self.releases = {
                project: {
                    span: sorted({*own, *self.releases.get(project, {}).get(span, ())}, key=numbers)
                    for span, own in ranges.items()
                }
                for project, ranges in releases.items()
            }

    @contextlib.contextmanager
    def _rewriting(self, path: Path) -> Iterator[None]:
        """Take in what other builds have written, and afterwards replace the file in one step."""
        # Beside the file, since builds that share it may not share a cache.
        with FileLock(path.with_name(f".{path.name}.guard")):
            groups, self.releases = _read(path)
            self.groups |= groups
            yield
            staged = path.with_name(f".{path.name}.next")
            with staged.open("w") as file:
                file.write(_text(self.groups, self.releases))
                file.flush()
                os.fsync(file.fileno())
            staged.replace(path)

    def mismatch(self, group: str, what: str) -> str:
        return (
            f"{what} does not match its hash in {self.path}. Nothing was built from it. Find out "
            f"why it changed; to accept that, remove the group {group!r} from that file."
        )


def _read(path: Path) -> tuple[dict[str, list[Pin]], RangeReleases]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if content["format"] > FORMAT:
            raise InputError(f"{path} has format {content['format']}. Upgrade opfactory.")
        groups: dict[str, list[Pin]] = content["groups"]
        for name, pins in groups.items():
            if not pins or not all(map(_is_pin, pins)):
                raise ValueError(f"the group {name!r} has an incomplete entry, or none")
        releases: RangeReleases = content.get("releases", {})
        for project, ranges in releases.items():
            for span, versions in ranges.items():
                if project not in ("deepspeed", "torch") or not _are_in(span, versions):
                    raise ValueError(f"{project} {span} needs a list of releases in that range")
    except FileNotFoundError:
        return {}, {}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a valid lock file ({error}). Restore it, or remove it to pin anew."
        ) from error
    return groups, releases


def _are_in(span: str, versions: list[str]) -> bool:
    inside = SpecifierSet(span)
    return isinstance(versions, list) and all(
        re.fullmatch(r"\d+\.\d+\.\d+", one, re.ASCII) and one in inside for one in versions
    )


def _is_pin(pin: Pin) -> bool:
    values = [pin.get("name"), pin.get("version"), pin.get("sha256") or pin.get("commit")]
    return all(isinstance(value, str) and value and "\n" not in value for value in values)


def _text(groups: dict[str, list[Pin]], releases: RangeReleases) -> str:
    """JSON with one pin or release to a line, so that a diff shows what changed."""
    blocks = (
        f"  {json.dumps(name)}: [\n" + ",\n".join(f"   {json.dumps(pin)}" for pin in pins) + "\n  ]"
        for name, pins in sorted(groups.items())
    )
    head = {"format": FORMAT, "releases": releases} if releases else {"format": 1}
    start = json.dumps(head, indent=1, sort_keys=True).removesuffix("\n}")
    return f'{start},\n "groups": {{\n' + ",\n".join(blocks) + "\n }\n}\n"
