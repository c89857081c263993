"""The commands that take a wheel to a GPU node, and its result back to the index."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from .. import gpu_check, recipes
from ..index import existing_index, gpu_runs, open_static
from ..verify import OpenWheel
from .building import start_job


def pack(
    wheel: Annotated[Path, typer.Argument(metavar="WHEEL")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="What to write.")] = Path(
        "gpu-check.pyz"
    ),
    python: Annotated[
        str | None,
        typer.Option(metavar="3.X", help="For a portable wheel: the node's. Default: this one."),
    ] = None,
    deepspeed: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="For a portable wheel. Default: its newest."),
    ] = None,
) -> None:
    """Pack a wheel's checks into one file, for a GPU node."""
    opened = OpenWheel.read(wheel)
    job = start_job(wheel.name, recipes.load(), offline=False, log="pack")
    target = gpu_check.pack(job, opened, out, python, deepspeed)
    torch = (
        "any torch" if opened.manifest.releases else f"torch {target.torch}+{target.flavour.tag}"
    )
    print(f"packed: {out} ({out.stat().st_size / 1e6:.0f} MB)")
    print(f"With Python {target.python} and {torch}, run: python {out.name}")


def record(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT.json", help="What `selftest --json` printed.")
    ],
    index: Annotated[str, typer.Option(metavar="DIR|s3://...", help="The index.")] = "dist",
) -> None:
    """Add a GPU node's result to its wheel's record."""
    filename, run = gpu_runs.add(open_static(existing_index(index)), result)
    failures = f"; FAILED: {', '.join(run.failed)}" if run.failed else ""
    print(f"recorded: {filename}\non {run.gpu}, {len(run.passed)} checks passed{failures}")
