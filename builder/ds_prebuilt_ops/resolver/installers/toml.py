"""Reads an installer's TOML settings."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any

from ...errors import UsageError

_PARSER = "tomllib" if sys.version_info >= (3, 11) else "tomli"


def loads(text: str, path: Path, tool: str) -> dict[str, Any]:
    try:
        return dict(importlib.import_module(_PARSER).loads(text))
    except ImportError:
        raise UsageError(f"Before Python 3.11, reading {path} needs tomli. Install it.") from None
    except ValueError:
        raise UsageError(f"{tool}'s settings in {path} are malformed. Correct that file.") from None
