"""Tells two copies of the factory apart, where a version number could not."""

from __future__ import annotations

import functools
from pathlib import Path

from .cache import digest, file_sha256

_CODE = (".py", ".c", ".cpp", ".h", ".map", ".html", ".Dockerfile")


@functools.cache
def of_factory() -> str:
    """Hash the factory's code, with its loader. Recipes are an input, and no part of it."""
    root = Path(__file__).parent
    # In a checkout some parts are links, which rglob does not follow.
    parts = [part for part in root.iterdir() if part.name != "recipe_files"]
    paths = [path for part in parts for path in (part, *part.rglob("*")) if path.suffix in _CODE]
    return digest({str(path.relative_to(root)): file_sha256(path) for path in paths})
