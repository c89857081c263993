"""Finds the installed binary wheel, and loads its ops on this node."""

import os

MODES = ("strict", "fallback", "off")
PATCHES_OFF = "DS_PREBUILT_OPS_PATCHES_OFF"


def mode() -> str:
    """Read ``DS_PREBUILT_OPS``, which says what happens to an op that the wheel lacks."""
    return os.environ.get("DS_PREBUILT_OPS", "").strip().lower() or "strict"


def patches_off() -> list[str]:
    """Read the names of the patches that the user has turned off, known or not."""
    return os.environ.get(PATCHES_OFF, "").lower().replace(",", " ").replace(":", " ").split()
