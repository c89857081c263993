"""Parses a config file as JSON or YAML, and refuses one that is too large or deep to search."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from ..errors import UsageError

_MAX_VALUES = 50_000
"""After YAML's aliases are expanded."""
_MAX_DEPTH = 50


def parse(path: Path) -> Any:
    text = _text(path)
    try:
        values = _load(path, text) if text.strip() else None
    except UsageError:
        raise
    except RecursionError:
        raise _too_deep(path) from None
    except Exception as error:  # Each parser has errors of its own.
        raise UsageError(
            f"Cannot read {path} as a DeepSpeed config: {error}. Check the file."
        ) from error
    if _is_deeper(values, _MAX_DEPTH):
        raise _too_deep(path)
    return values


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _load(path: Path, text: str) -> Any:
    if path.suffix.lower() in (".yaml", ".yml"):
        yaml = _parser("yaml", "PyYAML", path)
        _check_expansion(path, text, yaml)
        return yaml.safe_load(text)
    # DeepSpeed depends on it, and reads its config with it.
    return _parser("hjson", "hjson", path).loads(text)


def _parser(module: str, project: str, path: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        fix = f"Install it: pip install {project.lower()}"
        raise UsageError(f"Reading {path} needs {project}. {fix}") from None


def _check_expansion(path: Path, text: str, yaml: Any) -> None:
    """Count values before any is built. PyYAML has no limit, and copies what ``<<`` merges."""
    count = 0
    sizes: dict[str, int] = {}
    unclosed: list[tuple[str, int]] = []  # Each collection's anchor, and the count at its start.
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            sizes[event.anchor] = _MAX_VALUES  # Until it ends, an alias of it is a cycle.
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.AliasEvent):
            count += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        if len(unclosed) > _MAX_DEPTH:
            raise _too_deep(path)
        if count > _MAX_VALUES:
            raise UsageError(
                f"{path} expands to over {_MAX_VALUES} values by line {event.start_mark.line + 1}. "
                "Use fewer aliases, or give a file with only DeepSpeed's settings."
            )


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, (dict, list)):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


def _too_deep(path: Path) -> UsageError:
    return UsageError(
        f"{path} is nested over {_MAX_DEPTH} levels deep. Remove brackets or indentation."
    )
