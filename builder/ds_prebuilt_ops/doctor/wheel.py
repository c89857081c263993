"""Findings about the loader and the installed wheel."""

from __future__ import annotations

import os
from collections.abc import Iterator

from .. import is_hooked
from ..loading import mode as current_mode
from ..loading import sources, startup
from ..loading.installed import InstalledWheel
from ..resolver.rank import describe
from ..spec import project
from ..spec.environment import Environment
from ..spec.names import BUILD_COMMAND, LOADER
from ..spec.project import repair_command
from .finding import Finding


def activation() -> Iterator[Finding]:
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


def fit(wheel: InstalledWheel, here: Environment) -> Finding:
    target, version = wheel.manifest.target, wheel.manifest.version
    for name, package, wanted in (
        ("torch", here.torch, target.torch),
        ("deepspeed", here.deepspeed, target.deepspeed),
    ):
        if package is None:
            return Finding(
                "wheel", "problem", f"{name} is not installed", f"install {name} {wanted}"
            )
    found = sources.wheel_differences(wheel.manifest, here)
    if found:
        fix = BUILD_COMMAND if "sources" in found[0].what else repair_command()
        return Finding("wheel", "problem", "; ".join(map(str, found)), fix)
    return Finding("wheel", "ok", f"{version} fits {describe(here)}")


def files(wheel: InstalledWheel) -> Finding:
    damaged = wheel.damaged_files()
    if damaged:
        return Finding(
            "files", "problem", f"damaged or missing: {', '.join(damaged)}", repair_command()
        )
    return Finding("files", "ok", f"all {len(wheel.manifest.hashes)} match their hashes")


def op_sources(wheel: InstalledWheel, here: Environment) -> Iterator[Finding]:
    for path, names in sources.refused_ops(wheel.manifest, here.deepspeed).items():
        text = f"{', '.join(dict.fromkeys(names))} will be refused: {path} is new or changed"
        yield Finding("sources", "problem", text, BUILD_COMMAND)
    if sources.has_other_builders(wheel.manifest, here.deepspeed):
        text = (
            "this DeepSpeed's op_builder was changed, and the wheel has the unchanged one's flags"
        )
        yield Finding("sources", "note", text, BUILD_COMMAND)


def ops(wheel: InstalledWheel) -> Iterator[Finding]:
    """One finding for each kind of code, so that thirty ops still fit on a screen."""
    groups: dict[str, list[str]] = {}
    for op in wheel.manifest.ops:
        best = wheel.best_instruction_set(op)
        if best is None:
            yield Finding(
                "ops", "note", f"{op.name} needs {' or '.join(op.files)}, which this CPU lacks"
            )
        else:
            groups.setdefault(f"GPU {' '.join(op.gpu_arch)}" if op.gpu_arch else best, []).append(
                op.name
            )
    for code, names in groups.items():
        yield Finding("ops", "ok", f"{code}: {', '.join(dict.fromkeys(names))}")
