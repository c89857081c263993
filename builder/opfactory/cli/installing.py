"""The command that gives one environment its ops."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import typer

from .. import personal, recipes
from ..errors import InputError
from ..index import printable
from .building import start_job
from .failures import attempt


def install(
    python: Annotated[
        str | None,
        typer.Argument(
            metavar="[PYTHON]",
            help="An environment's Python or folder. Default: the active venv or conda one.",
        ),
    ] = None,
    ops: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Ops or sets. Default: training.")
    ] = None,
    gpu_arch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Like H100 or 8.0, or auto for all of torch's. Default: the GPUs in sight.",
        ),
    ] = None,
    index_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Where to look for a wheel. Default: pip's or uv's indexes."
        ),
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Build the wheel, even if there is one that fits.")
    ] = False,
) -> None:
    """Give an environment its ops: find or build the wheel that fits, and install it."""
    python = python or personal.active_environment()
    printable(index_url or "")
    job = start_job(f"For {python}", recipes.load(), offline=False, log="install")
    work = partial(personal.install, job, python, ops or [], gpu_arch or [], index_url, rebuild)
    outcome = attempt(job, python, work, passing=InputError)
    if outcome is None:
        raise typer.Exit(1)
    print(f"{outcome.origin}: {outcome.manifest.version}", *outcome.notes, sep="\n")
    print(f"\n{outcome.report}", end="")
    if not outcome.is_healthy:
        raise typer.Exit(1)
