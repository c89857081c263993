"""The variable ``DS_PREBUILT_OPS``, which says what happens to an op that the wheel lacks."""

from __future__ import annotations

import os

MODES = ("strict", "fallback", "off")


def mode() -> str:
    return os.environ.get("DS_PREBUILT_OPS", "").strip().lower() or "strict"
