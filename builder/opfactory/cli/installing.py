"""The command that gives one environment its ops."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .. import install as installing
from .. import recipes
from ..errors import InputError
from ..index import printable
from ..install import Options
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
    what = f"DeepSpeed {deepspeed}" if deepspeed else python or installing.active_environment()
    job = start_job(f"For {what}", recipes.load(), offline=False, log="install")
    options = Options(ops or [], gpu_arch or [], index_url, rebuild, exact, revision, wheelhouse)
    work = installing.without_environment if deepspeed else installing.install
    with bar.showing(1):
        report = attempt(
            job, what, partial(work, job, deepspeed or what, options), passing=InputError
        )
    if report is None:
        raise typer.Exit(1)
    for wheel in report.wheels:
        manifest = wheel.manifest
        name = "the portable wheel" if manifest.target.is_portable else manifest.version
        print(f"{wheel.origin}: {name}")
    for note in report.notes:
        print(note)
    if report.doctor:
        print(f"\n{report.doctor}", end="")
    if not report.is_healthy:
        raise typer.Exit(1)
