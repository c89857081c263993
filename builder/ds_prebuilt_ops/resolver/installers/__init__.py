"""pip and uv: which one manages this environment, its index settings, and how to call it."""

from __future__ import annotations

import importlib.util
import shutil
import sys
from pathlib import Path

from .interface import Installer, Settings

__all__ = ["Installer", "Settings", "detect"]


def detect() -> Installer:
    """Return the installer that put this package here, if it is still there, else the other."""
    site = Path(__file__).parents[3]
    records = [*site.glob("ds_prebuilt_ops-*.dist-info/INSTALLER")]
    by_uv = any(record.read_text().strip() == "uv" for record in records)
    if by_uv or importlib.util.find_spec("pip") is None:
        program = shutil.which("uv", path=str(Path(sys.executable).parent)) or shutil.which("uv")
        if program:
            from .uv import Uv

            return Uv(program)
    from .pip import Pip

    return Pip(site)
