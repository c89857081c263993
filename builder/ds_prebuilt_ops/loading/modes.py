"""Says where the mode comes from, and keeps one for an environment."""

from __future__ import annotations

import os
from pathlib import Path

from ..errors import PrebuiltOpsError, UsageError
from ..spec.names import LOADER
from . import KEPT_MODE, MODE, MODES, SITE, kept_mode, mode, mode_variable

COMMAND = f"{LOADER} mode"
EFFECTS = {
    "strict": "an op that a wheel could serve, and none does, is an error",
    "fallback": "DeepSpeed compiles the ops that no wheel serves",
    "off": "DeepSpeed compiles its ops",
}
_FILE = Path(SITE, KEPT_MODE)


def source() -> str:
    return "variable" if mode_variable() else "kept" if kept_mode(SITE) else "default"


def describe() -> str:
    """Return the mode and its source, as in ``off, from DS_PREBUILT_OPS``."""
    where = {"variable": f"from {MODE}", "kept": f"kept in {_FILE}", "default": "the default"}
    return f"{mode()}, {where[source()]}"


def check() -> None:
    if mode() in MODES:
        return
    if mode_variable():
        raise UsageError(f"{MODE} is {mode()!r}. Set it to one of: {', '.join(MODES)}.")
    raise UsageError(f"{_FILE} holds no mode. Run `{COMMAND}` with one of: {', '.join(MODES)}.")


def step_to_strict() -> str:
    steps = [f"unset {MODE}"] if mode_variable() else []
    return " && ".join([*steps, f"{COMMAND} strict"] if kept_mode(SITE) else steps)


def step_to_fallback() -> str:
    """The command is of no use under the variable, or in an environment of someone else's."""
    step = f"set {MODE}=fallback"
    if mode_variable() or not os.access(SITE, os.W_OK):
        return step
    return f"{step}, or for every job here run: {COMMAND} fallback"


def keep(name: str) -> None:
    """No installer knows the file, so it outlasts an upgrade. The default needs none."""
    try:
        if name != MODES[0]:
            # A job that starts meanwhile must not find half of it.
            new = _FILE.with_name(f"{KEPT_MODE}.{os.getpid()}")
            new.write_text(f"format=1\nmode={name}\n")
            new.chmod(0o644)
            new.replace(_FILE)
        elif _FILE.exists():
            _FILE.unlink()
    except OSError as error:
        raise PrebuiltOpsError(
            f"Cannot keep the mode in {SITE}: {error.strerror}. Set {MODE}={name} in your shell's "
            "start-up file instead."
        ) from error
    kept_mode.cache_clear()
