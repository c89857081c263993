"""Turns a user's file into text."""

from __future__ import annotations

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
"""Those that editors and shells save. The last takes any bytes."""


def decode(data: bytes) -> str:
    return str(charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=99).best())
