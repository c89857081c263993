"""Finds the environment that the installer is installing into, from inside a build.

No standard tells a PEP 517 hook this. pip's usual isolation keeps the destination's interpreter.
uv and pip's venv isolation do not, so there the installer's own process is read from /proc.
"""

from __future__ import annotations

import contextlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ..spec import environment
from ..spec.environment import Environment
from ..spec.names import MACHINES


@dataclass(frozen=True)
class Destination:
    environment: Environment
    versions: dict[str, str]
    """The installed versions of torch and DeepSpeed, as the installer knows them."""


def installer() -> str | None:
    """Return ``pip`` or ``uv``, whichever started this build."""
    if "PIP_BUILD_TRACKER" in os.environ or "PIP_REQ_TRACKER" in os.environ:
        return "pip"
    with contextlib.suppress(OSError):
        if Path(os.readlink(_parent() / "exe")).name == "uv":
            return "uv"
    return None


def is_served() -> bool:
    """Whether wheels are built for this kind of machine."""
    return sys.platform == "linux" and platform.machine() in MACHINES


def find() -> Destination | None:
    """Return the destination, or None when it cannot be seen."""
    try:
        variables = _installer_variables()
        python = _interpreter(variables)
        if python is None:
            return None
        script = Path(__file__).with_name("locate.py")
        output = subprocess.run(
            [python, str(script)], env=variables, capture_output=True, check=True
        )
        # A sitecustomize module may have printed lines of its own first.
        located = json.loads(output.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.CalledProcessError):
        return None
    found = {name: package for name, package in located.items() if package}
    torch, deepspeed = (
        Path(found[name]["folder"]) if name in found else None for name in ("torch", "deepspeed")
    )
    versions = {name: package["version"] for name, package in found.items() if package["version"]}
    return Destination(environment.with_packages(torch, deepspeed, python), versions)


def _parent() -> Path:
    return Path("/proc", str(os.getppid()))


def _installer_variables() -> dict[str, str]:
    """Return the variables as they were before the installer changed them to isolate the build."""
    try:
        entries = os.fsdecode((_parent() / "environ").read_bytes()).split("\0")
    except OSError:
        return {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _interpreter(variables: dict[str, str]) -> str | None:
    if installer() == "uv":
        return _locked_by_uv()
    if installer() != "pip":
        return None
    if not Path(sys.prefix).name.startswith("pip-build-env-"):
        return sys.executable
    # /proc's own link to the executable has lost the virtual environment, so take the command.
    command = os.fsdecode((_parent() / "cmdline").read_bytes()).partition("\0")[0]
    if os.sep in command:
        return os.path.join(os.readlink(_parent() / "cwd"), command)
    return shutil.which(command, path=variables.get("PATH"))


def _locked_by_uv() -> str | None:
    """uv locks the environment that it installs into, for as long as it runs."""
    for descriptor in (_parent() / "fd").iterdir():
        try:
            lock = Path(os.readlink(descriptor))
        except OSError:  # Closed since it was listed.
            continue
        if lock.name == ".lock" and (lock.parent / "bin/python").exists():
            return str(lock.parent / "bin/python")
        # Outside a virtual environment the lock is a temporary file, and the build's own
        # environment was made from the destination's interpreter.
        if re.fullmatch(r"uv-[0-9a-f]{16}\.lock", lock.name):
            return str(getattr(sys, "_base_executable", sys.executable))
    return None
