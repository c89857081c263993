"""How the start-up hook gets to run in this environment."""

from __future__ import annotations

import shlex
import site
from pathlib import Path

from ..spec.project import SITE


def is_in_site_packages() -> bool:
    """Python reads .pth files only there, and not in a folder that is on PYTHONPATH."""
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return SITE.resolve() in {Path(folder).resolve() for folder in folders}


def has_pth_file() -> bool:
    return (SITE / "ds_prebuilt_ops.pth").is_file()


def step_for_pythonpath() -> str:
    return f'export PYTHONPATH={shlex.quote(str(SITE / "ds_prebuilt_ops/startup"))}:"$PYTHONPATH"'
