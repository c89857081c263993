"""The commands that read a matrix, and build nothing."""

from __future__ import annotations

import enum
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from .. import matrix, recipes
from ..cache import Cache
from ..cache.lockfile import RangeReleases
from ..index import backlog, existing_index, faults, open_static, printable
from ..index.outdated import find
from ..index.pages import PACKAGES
from ..job import Job
from ..matrix import schema as schemas
from ..recipes import Recipes
from ..schedule import fanout
from ..schedule.shards import Shard
from . import display

DEFAULT_MATRIX = Path("matrix.yaml")

MatrixOption = Annotated[
    Path | None, typer.Option("--matrix", metavar="[FILE]", help=f"Default: ./{DEFAULT_MATRIX}.")
]
ProfileOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Apply one of the matrix's profiles.")
]
OnlyOption = Annotated[
    list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep only such cells. Repeatable.")
]
ShardOption = Annotated[
    str | None, typer.Option(metavar="I/N", help="Take part I of N, counting from 1.")
]
SampleOption = Annotated[
    bool,
    typer.Option(
        "--sample", help="Take only a few cells, in which every value of the axes occurs."
    ),
]


class PlanFormat(str, enum.Enum):
    table = "table"
    json = "json"
    github = "github"


def plan(
    matrix_file: MatrixOption = None,
    profile: ProfileOption = None,
    only: OnlyOption = None,
    shard: ShardOption = None,
    output: Annotated[
        PlanFormat | None,
        typer.Option(
            "--format", help="Default: table, which a terminal shows only if it is short."
        ),
    ] = None,
    skip_published: Annotated[
        str | None,
        typer.Option(
            metavar="INDEX",
            help="Leave out cells that this index has: DIR, s3://BUCKET/PREFIX or its simple URL.",
        ),
    ] = None,
    sample: SampleOption = False,
) -> None:
    """List the cells that a matrix selects, and what they cost."""
    data = recipes.load()
    selected = read_plan(matrix_file, profile, only, data, shard, sample)
    if skip_published is not None:
        left, total = backlog.unpublished(selected.cells, skip_published, data), len(selected.cells)
        display.say(
            f"skipped: {printable(skip_published)} has {total - len(left)} of {total} cells"
        )
        for line in display.yanked(backlog.yanked(selected.cells, skip_published, data)):
            display.say(line)
        selected = replace(selected, cells=left)
    if output in (None, PlanFormat.table):
        display.print_plan(selected, in_full=bool(output) or not sys.stdout.isatty())
        return
    if output is PlanFormat.json:
        print(display.plan_json(selected))
    else:
        print(display.plan_github(fanout.batches(selected.cells)))
    for note in display.notes(selected):
        display.say(note)


def outdated(
    matrix_file: MatrixOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list of objects.")] = False,
    index: Annotated[
        str | None,
        typer.Option(metavar="DIR|s3://...", help="The index. Default: dist, if there is one."),
    ] = None,
) -> None:
    """List newer releases, and faulty wheels on an index."""
    data = recipes.load()
    if index is None and Path("dist", PACKAGES).is_dir():
        index = "dist"
    if index is not None:
        opened = open_static(existing_index(index), to_write=False)
        # Not on stdout, where programs expect only releases.
        for line in display.faulty(faults.in_index(opened, data)):
            display.say(line)
    current = matrix.read(matrix_file or DEFAULT_MATRIX, None, data)
    found = find(Job.start("outdated", data, Cache.open(), display.say), current)
    if as_json:
        print(display.updates_json(found))
    else:
        display.print_updates(found)


def schema(
    name: Annotated[
        str, typer.Argument(help="matrix, or a recipe's name, such as fixes.")
    ] = "matrix",
) -> None:
    """Print a JSON Schema, for an editor to check a file with."""
    print(json.dumps(schemas.of(name, recipes.load()), indent=1))


def read_plan(
    path: Path | None,
    profile: str | None,
    only: list[str] | None,
    data: Recipes,
    shard: str | None,
    sample: bool = False,
    locked: RangeReleases | None = None,
) -> matrix.Plan:
    whole = matrix.expand(matrix.read(path or DEFAULT_MATRIX, profile, data, locked), data)
    selected = matrix.select(whole, only or [], data)
    if sample:
        selected = replace(selected, cells=matrix.sample(selected.cells))
    if shard is None:
        return selected
    return replace(selected, cells=Shard.parse(shard).take(selected.cells))
