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
) -> None:
    """Pack a wheel's checks into one file, for an offline node that has only Python and torch."""
    opened = OpenWheel.read(wheel)
    gpu_check.pack(start_job(wheel.name, recipes.load(), offline=False, log="pack"), opened, out)
    target = opened.manifest.target
    print(f"packed: {out} ({out.stat().st_size / 1e6:.0f} MB)")
    print(
        f"With Python {target.python} and torch {target.torch}+{target.flavour.tag}, run: "
        f"python {out.name}"
    )


def record(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT.json", help="What `selftest --json` printed.")
    ],
    index: Annotated[str, typer.Option(metavar="DIR|s3://...", help="The index.")] = "dist",
) -> None:
    """Add a GPU node's selftest to the record of the wheel that it ran."""
    filename, run = gpu_runs.add(open_static(existing_index(index)), result)
    failures = f"; FAILED: {', '.join(run.failed)}" if run.failed else ""
    print(f"recorded: {filename}\non {run.gpu}, {len(run.passed)} checks passed{failures}")
