"""Which of pip, uv and Poetry manages this environment, its settings, and how to call it."""

from __future__ import annotations

import importlib.util
import shutil
import sys
from pathlib import Path

from ...spec import project
from .interface import Installer, Settings

__all__ = ["Installer", "Settings", "detect"]


def detect() -> Installer:
    """Return the installer that put this package here, if it is still there, else the other."""
    locking = project.current()
    if locking and locking.tool == "poetry":
        from .poetry import Poetry

        return Poetry(locking.lock.parent)
    if project.installer() == "uv" or importlib.util.find_spec("pip") is None:
        program = shutil.which("uv", path=str(Path(sys.executable).parent)) or shutil.which("uv")
        if program:
            from .uv import Uv

            return Uv(program)
    from .pip import Pip

    return Pip(project.SITE)
