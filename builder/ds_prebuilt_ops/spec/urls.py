"""Keeps passwords out of what is printed."""

from __future__ import annotations

import re

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


def redact(text: str) -> str:
    """Hide the user name too: a token often stands in its place."""
    return _CREDENTIALS.sub("****@", text)


def printable_text(text: str) -> str:
    """Spell out the characters in someone else's text that a terminal would act on."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)
