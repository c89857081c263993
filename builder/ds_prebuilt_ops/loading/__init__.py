"""Finds the installed binary wheel, and loads its ops on this node."""

import os

MODES = ("strict", "fallback", "off")


def mode() -> str:
    """Read ``DS_PREBUILT_OPS``, which says what happens to an op that the wheel lacks."""
    return os.environ.get("DS_PREBUILT_OPS", "").strip().lower() or "strict"
