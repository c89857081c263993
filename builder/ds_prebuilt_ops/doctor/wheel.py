"""Findings about the loader and the installed wheel."""

from __future__ import annotations

from collections.abc import Iterator

from .. import is_hooked
from ..loading.installed import InstalledWheel
from ..loading.mode import mode as current_mode
from ..resolver.rank import describe
from ..spec.environment import Environment
from ..spec.fit import differences
from ..spec.names import LOADER, REPAIR_COMMAND
from .finding import Finding


def activation() -> Iterator[Finding]:
    mode = current_mode()
    if not is_hooked():
        yield Finding(
            "loader",
            "problem",
            "its start-up hook did not run, so DeepSpeed would compile",
            f"install {LOADER} into the environment itself; a folder on PYTHONPATH is not enough",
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
    found = differences(target, here)
    if found:
        return Finding("wheel", "problem", "; ".join(map(str, found)), REPAIR_COMMAND)
    return Finding("wheel", "ok", f"{version} fits {describe(here)}")


def files(wheel: InstalledWheel) -> Finding:
    damaged = wheel.damaged_files()
    if damaged:
        return Finding(
            "files", "problem", f"damaged or missing: {', '.join(damaged)}", REPAIR_COMMAND
        )
    return Finding("files", "ok", f"all {len(wheel.manifest.hashes)} match their hashes")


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
