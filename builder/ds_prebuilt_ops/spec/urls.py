"""Keeps passwords and tokens out of what is printed."""

from __future__ import annotations

import re

_LOGIN = re.compile(r"(?<=://)[^/\s]+@")
# With no scheme, a login has a colon, or its host has a path. git@host:team/repo has neither.
_BARE_LOGIN = re.compile(
    r"""(?<![^\s'"=(])(?=[^\s/'"=(]*:\S*@|[^\s/'"=(]+@[\w.-]+(?::\d+)?/)(?!\S*://)"""
    r"""[^\s/]+@(?=[\w.-]+(?::\d+)?(?![\w.:-]))"""
)
_QUERY = re.compile(r"""(?<=[\w/])\?[^\s#'"]*=[^\s#'"]*[^\s#'".,:;)]""")


def redact(text: str) -> str:
    """Hide the user name too, as a token often stands in its place, and a URL's whole query."""
    if "@" in text:
        text = _BARE_LOGIN.sub("****@", _LOGIN.sub("****@", text))
    return _QUERY.sub("?****", text)


def printable_text(text: str) -> str:
    """Spell out the characters in someone else's text that a terminal would act on."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)
