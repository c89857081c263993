"""Reads an installer's TOML settings, with whichever parser this Python has."""

from __future__ import annotations

import contextlib
import importlib
from pathlib import Path
from typing import Any

from ...errors import UsageError


def loads(text: str, path: Path, tool: str) -> dict[str, Any]:
    parser = _parser(path)
    try:
        return dict(parser.loads(text))
    except ValueError:
        raise UsageError(f"{tool}'s settings in {path} are malformed. Correct that file.") from None


def _parser(path: Path) -> Any:
    for name in ("tomllib", "tomli", "pip._vendor.tomli"):
        with contextlib.suppress(ImportError):
            return importlib.import_module(name)
    raise UsageError(
        f"Before Python 3.11, reading {path} needs tomli. Install it, or set UV_NO_CONFIG=1 "
        "and name the index with --index-url."
    )
