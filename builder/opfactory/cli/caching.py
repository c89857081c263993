"""The command that shows and prunes the cache."""

from __future__ import annotations

import json
from typing import Annotated

import typer
from rich.filesize import decimal

from ..cache import Cache, pruning
from ..errors import InputError
from . import display

_DEFAULT_DAYS = 30


def cache(
    prune: Annotated[bool, typer.Option("--prune", help="Remove what is not being used.")] = False,
    older_than: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="DAYS", help=f"With --prune. Default: {_DEFAULT_DAYS}; 0 removes all."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object.")] = False,
) -> None:
    """Show what the cache holds, and prune it."""
    if older_than is not None and not prune:
        raise InputError("--older-than goes with --prune. Add that.")
    opened = Cache.open()
    before = usage = pruning.measure(opened)
    if prune:
        pruning.prune(opened, _DEFAULT_DAYS if older_than is None else older_than)
        usage = pruning.measure(opened)
    total = sum(row.bytes for row in usage)
    freed = sum(row.bytes for row in before) - total
    if as_json:
        sizes = {row.kind: row.bytes for row in usage}
        print(json.dumps({"path": str(opened.root), "bytes": sizes, "freed": freed}, indent=2))
        return
    rows = [[row.kind, decimal(row.bytes)] for row in usage]
    display.print_table(["kind", "size"], rows, wrap=())
    line = f"\n{decimal(total)} in {opened.root}"
    print(f"{line}; freed {decimal(freed)}" if prune else line)
