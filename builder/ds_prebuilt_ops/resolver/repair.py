"""Installs the wheel that a resolution chose, and touches nothing else."""

from __future__ import annotations

import os
import subprocess
from typing import Callable

from .. import __version__
from ..errors import PrebuiltOpsError
from ..loading import installed
from ..spec.names import numbers
from ..spec.urls import redact
from .installers import Installer
from .query import Resolution


def install(
    resolution: Resolution,
    installer: Installer,
    index_url: str | None,
    on_line: Callable[[str], None],
) -> bool:
    """Return whether anything had to change."""
    if resolution.chosen is None:
        raise PrebuiltOpsError(resolution.problem)
    loader, binary = resolution.pins
    pins = [loader] if numbers(resolution.loader) > numbers(__version__) else []
    pins += [] if _is_in_place(resolution) else [binary]
    if not pins:
        return False
    variables = {**os.environ, **(installer.index_variables(index_url) if index_url else {})}
    with subprocess.Popen(
        [*installer.command(), *pins],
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
            f"{installer.name} could not install {binary}. Its message is above."
        )
    return True


def _is_in_place(resolution: Resolution) -> bool:
    assert resolution.chosen
    try:
        wheel = installed.find()
    except PrebuiltOpsError:
        return False
    return (
        wheel.manifest.version == resolution.chosen.candidate.version and not wheel.damaged_files()
    )
