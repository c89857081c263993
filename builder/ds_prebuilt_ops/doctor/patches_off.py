"""Findings about the patches that the user has turned off."""

from __future__ import annotations

from collections.abc import Iterator

from .. import patches
from ..loading import PATCHES_OFF, patches_off
from .finding import Finding


def findings() -> Iterator[Finding]:
    if unknown := patches.unknown_names():
        text = f"{PATCHES_OFF} names {', '.join(unknown)}, which is no patch"
        yield Finding("patches", "problem", text, f"choose from: {', '.join(patches.PATCHES)}")
    off = [name for name in patches.PATCHES if name in patches_off()]
    if "builders" in off:
        text = "builders is turned off, so DeepSpeed compiles its ops"
        yield Finding("patches", "problem", text, f"remove it from {PATCHES_OFF}")
    elif off:
        yield Finding("patches", "note", f"turned off by {PATCHES_OFF}: {', '.join(off)}")
