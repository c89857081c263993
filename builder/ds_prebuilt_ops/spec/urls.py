"""Keeps passwords out of what is printed."""

from __future__ import annotations

import re

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


def redact(text: str) -> str:
    """Hide the user name too: a token often stands in its place."""
    return _CREDENTIALS.sub("****@", text)
