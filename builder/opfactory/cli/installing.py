"""The command that gives one environment its ops."""

from __future__ import annotations

import re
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
        typer.Option(
            metavar="VERSION",
            help="Install this release, or latest, if there is none. With --wheelhouse and no "
            "PYTHON, only fill that folder, for another machine.",
        ),
    ] = None,
) -> None:
    """Find or build an environment's ops, and install them."""
    if deepspeed is not None and not re.fullmatch(r"latest|[0-9]+(\.[0-9]+){2}", deepspeed):
        raise InputError(f"--deepspeed is {deepspeed!r}. Give a release like 0.20.3, or latest.")
    is_for_elsewhere = bool(deepspeed and wheelhouse and not python)
    if is_for_elsewhere and (index_url or exact or revision or rebuild):
        raise InputError(
            "--deepspeed with --wheelhouse takes the place of an environment, and goes only with "
            "--ops and --gpu-arch. To install as well, name the environment."
        )
    if revision and rebuild:
        raise InputError("--revision takes a wheel from an index. Drop --rebuild.")
    printable(index_url or "")
    known = recipes.load()
    deepspeed = installing.newest_release(known) if deepspeed == "latest" else deepspeed
    options = Options(
        ops or [], gpu_arch or [], index_url, rebuild, exact, revision, wheelhouse, deepspeed
    )
    subject = str(deepspeed) if is_for_elsewhere else python or installing.active_environment()
    what = f"DeepSpeed {subject}" if is_for_elsewhere else subject
    work = installing.without_environment if is_for_elsewhere else installing.install
    job = start_job(f"For {what}", known, offline=False, log="install")
    with bar.showing(1):
        report = attempt(job, what, partial(work, job, subject, options), passing=InputError)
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
