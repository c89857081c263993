"""Which ops a portable wheel has for which releases of DeepSpeed, and which it lacks."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from ..ds_prebuilt_ops.spec.names import numbers
from .record import Binary

Mark = Literal["served", "failed", "absent"]


@dataclass(frozen=True)
class Row:
    """Neighbouring releases of one series that have the same ops."""

    releases: list[str]
    marks: tuple[Mark, ...]
    """One for each of ``Coverage.ops``. An early record tells none."""


@dataclass(frozen=True)
class Gap:
    op: str
    releases: list[str]
    cause: str


@dataclass(frozen=True)
class Coverage:
    ops: list[str]
    rows: list[Row]
    """The newest first."""
    left_out: list[Gap]
    unknown: list[Gap]

    @classmethod
    def of(cls, binary: Binary) -> Coverage:
        ops = sorted({*binary.ops, *(op for causes in binary.failed.values() for op in causes)})

        def mark(release: str, op: str) -> Mark:
            if op in binary.failed.get(release, ()):
                return "failed"
            return "served" if release in binary.served.get(op, ()) else "absent"

        def key(release: str) -> tuple[tuple[int, ...], tuple[Mark, ...]]:
            return numbers(release)[:2], tuple(mark(release, op) for op in ops if binary.served)

        runs = groupby(sorted(binary.releases, key=numbers, reverse=True), key)
        rows = [Row(sorted(releases, key=numbers), marks) for (_, marks), releases in runs]
        cause = "DeepSpeed has a builder for it, but no set of ops knows it"
        unknown = {one: dict.fromkeys(names, cause) for one, names in binary.unknown.items()}
        return cls(ops, rows, _gaps(binary.failed), _gaps(unknown))


def _gaps(by_release: dict[str, dict[str, str]]) -> list[Gap]:
    releases: dict[tuple[str, str], list[str]] = {}
    for release in sorted(by_release, key=numbers):
        for op, cause in by_release[release].items():
            releases.setdefault((op, cause), []).append(release)
    return [Gap(op, releases[op, cause], cause) for op, cause in sorted(releases)]
