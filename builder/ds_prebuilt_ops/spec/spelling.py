"""Reads versions and machine types as people type them. Each gives None for any other text."""

from __future__ import annotations

import re

from .flavour import CPU
from .names import MACHINE_NAMES


def python(text: str) -> str | None:
    pattern = r"(?:cpython|python|cp|py)?[ -]?3\.?(\d+t?)(?:\.\d+|-cp\d+t?)?"
    match = re.fullmatch(pattern, text.strip().lower())
    return f"3.{match[1]}" if match else None


def cuda(text: str) -> str | None:
    word = text.strip().lower()
    match = re.fullmatch(r"(?:cuda|cu)?[ _-]?(1\d)(?:\.(\d)(?:\.\d+)?|(\d))?", word)
    if match is None:
        return CPU if word == CPU else None
    return f"{match[1]}.{match[2] or match[3] or 0}"


def arch(text: str) -> str | None:
    return MACHINE_NAMES.get(text.strip().lower().removeprefix("linux/"))


def version(text: str) -> str | None:
    """Give it three numbers. What follows those, such as ``a0+cu128``, stays."""
    match = re.fullmatch(r"(?:==)?v?(\d+)\.(\d+)(?:\.(\d+))?([\w.+]*)", text.strip().lower())
    if match is None:
        return None
    return ".".join(str(int(one or 0)) for one in match.groups()[:3]) + match[4]
