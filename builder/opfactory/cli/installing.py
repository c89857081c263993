"""The command that gives one environment its ops."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import personal, recipes
from ..errors import InputError
from ..index import printable
from . import bar
from .building import start_job
from .failures import attempt


def install(
    python: Annotated[
        str | None,
        typer.Argument(
            metavar="[PYTHON]",
            help="An environment's Python or folder. Default: the active one, or the project's.",
        ),
    ] = None,
    ops: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Ops or sets. Default: training.")
    ] = None,
    gpu_arch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Like H100 or 8.0, or auto for all. Default: the GPUs in sight.",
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
    exact: Annotated[
        bool, typer.Option("--exact", help="Take an exact wheel, and never the portable one.")
    ] = False,
    revision: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Take this revision from the index, even if yanked."),
    ] = None,
    wheelhouse: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also leave the wheels there, with a requirements file."),
    ] = None,
    deepspeed: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Only fill --wheelhouse, for another machine."),
    ] = None,
) -> None:
    """Find or build an environment's ops, and install them."""
    if deepspeed and (not wheelhouse or python or index_url or exact or revision or rebuild):
        raise InputError(
            "--deepspeed takes the place of an environment. It needs --wheelhouse DIR, and goes "
            "only with --ops and --gpu-arch."
        )
    if revision and rebuild:
        raise InputError("--revision takes a wheel from an index. Drop --rebuild.")
    printable(index_url or "")
    what = f"DeepSpeed {deepspeed}" if deepspeed else python or personal.active_environment()
    job = start_job(f"For {what}", recipes.load(), offline=False, log="install")
    wanted = (ops or [], gpu_arch or [])
    if deepspeed and wheelhouse:
        work = partial(personal.without_environment, job, deepspeed, *wanted, wheelhouse)
    else:
        work = partial(personal.install, job, what, *wanted, index_url, rebuild)
        work = partial(work, exact=exact, revision=revision, wheelhouse=wheelhouse)
    with bar.showing(1):
        outcome = attempt(job, what, work, passing=InputError)
    if outcome is None:
        raise typer.Exit(1)
    manifest = outcome.manifest
    name = "the portable wheel" if manifest.target.is_portable else manifest.version
    print(f"{outcome.origin}: {name}", *outcome.notes, sep="\n")
    if outcome.report:
        print(f"\n{outcome.report}", end="")
    if not outcome.is_healthy:
        raise typer.Exit(1)
