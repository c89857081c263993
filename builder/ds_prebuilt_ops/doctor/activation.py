"""Findings about whether the loader runs in a job."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .. import is_hooked
from ..errors import UsageError
from ..loading import mode as current_mode
from ..loading import modes, startup
from ..spec import project
from ..spec.names import LOADER
from ..spec.project import repair_command
from .finding import Finding


def findings() -> Iterator[Finding]:
    if not is_hooked():
        yield Finding(
            "loader",
            "problem",
            "its start-up hook did not run, so DeepSpeed would compile",
            _repair_of_hook(),
        )
    else:
        yield of_mode()


def of_mode() -> Finding:
    try:
        modes.check()
    except UsageError as error:
        return Finding("loader", "problem", f"no op can be loaded. {error}", modes.step_to_strict())
    mode = current_mode()
    text = f"the mode is {modes.describe()}: {modes.EFFECTS[mode]}"
    if mode == "off":
        return Finding("loader", "problem", text, modes.step_to_strict())
    return Finding("loader", "ok" if mode == "strict" else "note", f"active; {text}")


def _repair_of_hook() -> str:
    if not startup.is_in_site_packages():
        return startup.step_for_pythonpath()
    locking = project.current()
    if locking and locking.tool == "uv":
        return f"uv sync --reinstall-package {LOADER}"
    return (
        f"poetry run pip uninstall --yes {LOADER} && poetry install"
        if locking
        else repair_command()
    )


def surroundings() -> Iterator[Finding]:
    locking = project.current()
    if locking and locking.tool == "uv" and "+uncached" in project.loader_version():
        yield Finding(
            "loader",
            "problem",
            f"the bare name {LOADER} never settles in a uv project: each `uv run` installs it "
            "again, and a Python that starts meanwhile has no hook",
            locking.repair_command,
        )
    if "JPY_PARENT_PID" in os.environ:
        text = "a notebook's kernel that started before the install has no hook"
        yield Finding("loader", "note", text, "in that kernel, run: import ds_prebuilt_ops")
