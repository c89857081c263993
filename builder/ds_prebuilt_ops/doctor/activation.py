"""Findings about whether the loader runs in a job."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .. import is_hooked
from ..loading import mode as current_mode
from ..loading import startup
from ..spec import project
from ..spec.names import LOADER
from ..spec.project import repair_command
from .finding import Finding


def findings() -> Iterator[Finding]:
    mode = current_mode()
    if not is_hooked():
        yield Finding(
            "loader",
            "problem",
            "its start-up hook did not run, so DeepSpeed would compile",
            _repair_of_hook(),
        )
    elif mode == "strict":
        yield Finding("loader", "ok", "active; an op that the wheel lacks is an error")
    elif mode == "fallback":
        yield Finding(
            "loader", "note", "DS_PREBUILT_OPS=fallback: ops that the wheel lacks compile"
        )
    else:
        effect = "DeepSpeed compiles its ops" if mode == "off" else "no op can be loaded"
        yield Finding(
            "loader", "problem", f"DS_PREBUILT_OPS={mode}: {effect}", "unset DS_PREBUILT_OPS"
        )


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
