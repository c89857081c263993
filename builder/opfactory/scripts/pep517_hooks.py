"""The PEP 517 hooks of a cell's project, which run its ninja graph and pack the result.

Its config settings are ``jobs``, and ``folder`` where the rest of the project is elsewhere.
"""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = config_settings or {}
    root = Path(settings.get("folder", ".")).resolve()
    wheel = json.loads((root / "wheel.json").read_text())
    jobs, killed = int(settings.get("jobs", "1")), root / "killed"
    status = _ninja(root, jobs, wheel["variables"])
    if status and killed.exists() and jobs > 1:
        print("opfactory: a compiler was killed; going on with one at a time", flush=True)
        killed.unlink()
        status = _ninja(root, 1, {**wheel["variables"], "OPFACTORY_ALONE": "1"})
    if status:
        sys.exit(status)
    files = {name: (root / "payload" / name).read_bytes() for name in wheel["files"]}
    write_wheel = importlib.import_module("wheelfile").write_wheel  # Copied in beside this file.
    name, version, tag = (wheel[key] for key in ("name", "version", "tag"))
    return str(write_wheel(Path(wheel_directory), name, version, tag, files).name)


def _ninja(root: Path, jobs: int, variables: dict[str, str]) -> int:
    command = [str(root / "toolchain/ninja"), "-j", str(jobs)]
    variables = {**variables, "PYTHON": sys.executable}
    return subprocess.call(command, cwd=root, env=variables, **_as_owner(root))


def _as_owner(root: Path) -> dict[str, Any]:
    """A container runs as root, but what it leaves in the user's cache must be the user's."""
    owner = root.stat()
    return {"user": owner.st_uid, "group": owner.st_gid} if os.geteuid() == 0 else {}


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: dict[str, str] | None = None
) -> str:
    """Without this hook, pip would compile once for the metadata, and show nothing of it."""
    root = Path((config_settings or {}).get("folder", "."))
    files = json.loads((root / "wheel.json").read_text())["files"]
    name = Path(next(name for name in files if name.endswith(".dist-info/METADATA")))
    Path(metadata_directory, name.parent).mkdir()
    Path(metadata_directory, name).write_bytes((root / "payload" / name).read_bytes())
    return str(name.parent)
