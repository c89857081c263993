"""Installs the wheel that a resolution chose, and touches nothing else."""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import Callable

from .. import __version__
from ..errors import PrebuiltOpsError
from ..loading import choice, installed, startup
from ..spec import advice, project
from ..spec.environment import package_folder
from ..spec.names import BINARY_PACKAGE, LOADER, PORTABLE_PACKAGE, numbers
from ..spec.urls import redact
from .installers import Installer
from .query import Resolution
from .rank import Candidate


def install(
    resolution: Resolution,
    installer: Installer,
    index_url: str | None,
    on_line: Callable[[str], None],
) -> bool:
    """Return whether anything had to change."""
    if resolution.chosen is None:
        raise PrebuiltOpsError(resolution.problem)
    pins = [wheel.pin for wheel in _missing(resolution)]
    if _needs_loader(resolution, bool(pins)):
        pins = [resolution.pins[0], *pins]
    if pins:
        _run(installer, pins, index_url, on_line)
    _check_outcome(resolution)
    return bool(pins)


def _needs_loader(resolution: Resolution, changes_binary: bool) -> bool:
    if not startup.is_in_site_packages():  # pip would replace that folder's whole bin/.
        return False
    offered, running = numbers(resolution.loader), numbers(__version__)
    # A selector's version stands for the wheels of its day, so a freeze with it would not replay.
    is_selector = ".post" in project.loader_version()
    is_due = not startup.has_pth_file() or (is_selector and changes_binary)
    return offered > running or (offered == running and resolution.is_loader_offered and is_due)


def _check_outcome(resolution: Resolution) -> None:
    importlib.invalidate_caches()
    if startup.is_in_site_packages() and not startup.has_pth_file():
        raise PrebuiltOpsError(
            f"The loader's start-up file is gone from {project.SITE}, and no index offers this "
            f"loader. Install it again: pip install --force-reinstall --no-deps {LOADER}"
        )
    for wheel in _missing(resolution):
        folder = package_folder(wheel.target.package)
        raise PrebuiltOpsError(
            f"The wheel was installed, but Python finds {folder or 'no wheel'} in its place. "
            "Remove that folder, or take its parent off PYTHONPATH."
        )
    if resolution.exact is None:
        here = resolution.environment
        (serving,) = choice.share_out(None, installed.find_portable(), here.deepspeed)
        if not serving.manifest.ops:
            raise PrebuiltOpsError(
                "No exact wheel fits, and the portable wheel has no op for this DeepSpeed's "
                f"sources.\n{advice.for_no_wheel(here)}"
            )


def _run(
    installer: Installer, pins: list[str], index_url: str | None, on_line: Callable[[str], None]
) -> None:
    folder = [] if startup.is_in_site_packages() else ["--upgrade", "--target", str(project.SITE)]
    earlier = {package: _records(package) for package in (BINARY_PACKAGE, PORTABLE_PACKAGE)}
    variables = {**os.environ, **(installer.index_variables(index_url) if index_url else {})}
    with subprocess.Popen(
        [*installer.command(), *folder, *pins],
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            on_line(redact(line.rstrip()))
    if process.returncode:
        raise PrebuiltOpsError(
            f"{installer.name} could not install {pins[-1]}. Its message is above."
        )
    for package, records in earlier.items():
        if _records(package) > records:
            for stale in records:  # With --target, pip leaves the record of what it has replaced.
                shutil.rmtree(stale)


def _records(package: str) -> set[Path]:
    return set(project.SITE.glob(f"{package}-*.dist-info"))


def _missing(resolution: Resolution) -> list[Candidate]:
    return [offer.candidate for offer in resolution.wheels if not _is_in_place(offer.candidate)]


def _is_in_place(wanted: Candidate) -> bool:
    try:
        wheel = installed.find_in(wanted.target.package)
    except PrebuiltOpsError:
        return False
    return bool(wheel and wheel.manifest.version == wanted.version and not wheel.damaged_files())
