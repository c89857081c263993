"""The index's front page: the command that installs the ops, and which stacks they serve."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.names import LOADER, PORTABLE_PYTHON, PORTABLE_TORCH, numbers
from .coverage import Coverage
from .pages import path_of
from .record import Binary, Record

# Each check, the strongest first, and what the page calls an op that got no further.
_LEVELS = {
    "run on a GPU": "run on a GPU",
    "run on a CPU": "run on a CPU",
    "run under emulation": "run under emulation",
    "loaded": "loaded, not run",
    "linked": "linked, not run",
}


@dataclass(frozen=True)
class Tile:
    """The revision of a cell that installers take."""

    record: Record
    binary: Binary

    @functools.cached_property
    def axes(self) -> dict[str, str]:
        target = self.binary.target
        fork = (
            ""
            if target.deepspeed_is_release
            else f" (sources {(target.deepspeed_fingerprint or '')[:8]})"
        )
        build = f" (build {target.torch_fingerprint[:8]})" if target.torch_fingerprint else ""
        return {
            "deepspeed": target.deepspeed + fork,
            "torch": (target.torch_version or target.torch) + build,
            "cuda": target.cuda,
            "arch": target.arch,
            "python": target.python,
        }

    @property
    def cell(self) -> str:
        """What its revisions have in common. Those of a portable wheel differ in their releases."""
        return wheel_name(self.binary.target, 0)

    @property
    def checked(self) -> dict[str, list[str]]:
        """Each op once, under the strongest check that one of its files passed.

        An op with a GPU version and a CPU version counts by the one that got less far.
        """
        versions: dict[tuple[str, ...], set[str]] = defaultdict(set)
        on_gpus = {op for run in self.record.gpu_runs for op in run.passed}
        for row in self.record.verified:
            checks = versions[(row.op, *row.accelerators)]
            checks.update(row.checks)
            if row.op in on_gpus and "cuda" in row.accelerators:
                checks.add("run on a GPU")
        levels, reached = list(_LEVELS), defaultdict(list)
        for (op, *_), checks in versions.items():
            reached[op].append(next((level for level in levels if level in checks), "linked"))
        groups = defaultdict(list)
        for op in sorted(reached):
            groups[max(reached[op], key=levels.index)].append(op)
        return {name: groups[level] for level, name in _LEVELS.items() if level in groups}

    @property
    def gpu_runs(self) -> list[str]:
        return [
            f"{', '.join(run.failed)} FAILED on {gpu}" if run.failed else f"run on {gpu}"
            for run in self.record.gpu_runs
            for gpu in [run.gpu.removeprefix("NVIDIA ")]
        ]

    @property
    def gpu_arch(self) -> list[str]:
        return sorted(self.binary.gpu_arch, key=numbers)


def render(records: list[Record]) -> bytes:
    every = [
        Tile(record, record.binary) for record in records if record.binary and record.is_offered
    ]
    every.sort(key=lambda tile: (tile.record.yanked is None, tile.binary.revision))
    taken = {tile.cell: tile for tile in every}.values()
    portable = [tile for tile in taken if tile.binary.target.is_portable]
    portable.sort(key=lambda tile: tile.binary.target.arch, reverse=True)
    tiles = {
        tuple(tile.axes.values()): tile for tile in taken if not tile.binary.target.is_portable
    }

    # DeepSpeed, then a row for each torch, then a column for each Python; the newest first.
    grids: dict[str, dict[tuple[str, ...], dict[str, Tile]]] = defaultdict(dict)
    ordered = sorted(
        tiles, key=lambda axes: ([numbers(value) for value in axes], axes), reverse=True
    )
    for axes in ordered:
        deepspeed, *row, python = axes
        grids[deepspeed].setdefault(tuple(row), {})[python] = tiles[axes]

    wheels = (
        record
        for record in records
        if record.project == LOADER
        and record.filename.endswith(".whl")
        and ".post" not in record.version
    )
    loader = max(
        (record.version for record in wheels if record.yanked is None), key=numbers, default=""
    )
    choices = [
        {**tile.axes, "pins": f"{LOADER}=={loader} {tile.record.project}=={tile.record.version}"}
        for tile in map(tiles.__getitem__, ordered)
        if tile.record.yanked is None
    ]
    pythons = sorted({tile.binary.target.python for tile in tiles.values()}, key=numbers)
    coverages = _coverages([tile.binary for tile in portable if tile.record.yanked is None])
    values = {"grids": grids, "pythons": pythons, "choices": choices, "portable": portable}
    values |= {
        "coverages": coverages,
        "oldest": {"python": PORTABLE_PYTHON, "torch": PORTABLE_TORCH},
    }
    return (
        _template()
        .render(values, parts=_what_was_checked, path_of=path_of)
        .encode(errors="replace")
    )


def _coverages(wheels: list[Binary]) -> list[tuple[Coverage, list[Binary]]]:
    """Machine types that have the same ops share a table."""
    tables: dict[str, tuple[Coverage, list[Binary]]] = {}
    for binary in wheels:
        coverage = Coverage.of(binary)
        tables.setdefault(repr(coverage), (coverage, []))[1].append(binary)
    return list(tables.values())


def _what_was_checked(tile: Tile) -> tuple[Markup, Markup]:
    """Return a tile's summary and its details."""
    checked = tile.checked
    terms = checked | ({"GPU architectures": tile.gpu_arch} if tile.gpu_arch else {})
    summary = [Markup("<small>%d %s</small>") % (len(ops), level) for level, ops in checked.items()]
    summary += [Markup("<small><b>%s</b></small>") % run for run in tile.gpu_runs]
    details = [Markup("<dt>%s</dt><dd>%s</dd>") % (term, ", ".join(terms[term])) for term in terms]
    return Markup().join(summary), Markup().join(details)


@functools.cache
def _template() -> jinja2.Template:
    text = Path(__file__).with_name("front_page.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        text
    )
