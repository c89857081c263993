"""Tells which releases the ranges of a matrix stand for, given its lock file."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from ..cache.lockfile import RangeReleases
from ..ds_prebuilt_ops.spec.names import numbers
from ..recipes import matches
from .spelling import Range


def releases_in(wanted: Range, locked: Mapping[str, list[str]]) -> tuple[str, ...]:
    """The recipes fill in what no locked range covers, so an edited range loses no release."""
    found = {one for one in wanted.releases if not any(matches(one, span) for span in locked)}
    found |= {one for releases in locked.values() for one in releases if one in wanted}
    return tuple(sorted(found, key=numbers))


def filled(ranges: RangeReleases, releases: Mapping[str, Collection[str]]) -> RangeReleases:
    """Return the same ranges, each with those of its project's ``releases`` that lie in it."""
    return {
        project: {span: _inside(span, releases.get(project, ())) for span in spans}
        for project, spans in ranges.items()
    }


def by_project(ranges: RangeReleases) -> dict[str, set[str]]:
    """Return the releases of all ranges. It has both projects."""
    return {
        project: {one for releases in ranges.get(project, {}).values() for one in releases}
        for project in ("deepspeed", "torch")
    }


def _inside(span: str, releases: Iterable[str]) -> list[str]:
    return sorted((one for one in releases if matches(one, span)), key=numbers)
