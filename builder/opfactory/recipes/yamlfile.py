"""Reads YAML as text with line numbers, so that ``3.10`` is never 3.1 and errors can point."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ..errors import InputError, suggest
from ..system.text import decode

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
"""After aliases are expanded."""
_MAX_DEPTH = 20

# Word processors and chat clients put these in the place of spaces and quotes.
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u201c\u201d\u2018\u2019", "  \"\"''", "\u200b")
_PATH = re.compile(
    r"""(\b(?:path|git)["'\u201d\u2019]?:[^\S\r\n]+)"""
    r"""(?:[\u201c\u2018](?P<quoted>.*?)[\u201d\u2019](?=\s*(?:[,}#]|$))"""
    r"""|(?P<other>"[^"\n]*"|'(?:[^'\n]|'')*'|.*?(?=,\s*\W?rev\b|\}|$)))""",
    re.MULTILINE,
)
"""A fork's place, in which each of those characters stands for itself."""


@dataclass(frozen=True)
class Place:
    source: str
    line: int | None = None

    def error(self, message: str) -> InputError:
        return InputError(f"{self.source}{f':{self.line}' if self.line else ''}: {message}")


@dataclass(frozen=True)
class Text:
    place: Place
    text: str
    """Empty for a key with no value."""


@dataclass(frozen=True)
class Items:
    place: Place
    items: list[Node]


@dataclass(frozen=True)
class Table:
    place: Place
    values: dict[str, Node]
    key_places: dict[str, Place]

    def allow_only(self, keys: Collection[str]) -> None:
        for key, place in self.key_places.items():
            if key not in keys:
                raise place.error(f"unknown key {key!r}. {suggest(key, keys)}")


Node = Text | Items | Table


def read(path: Path) -> Table:
    whole = Place(str(path))
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = _MAX_DEPTH
    try:
        root = yaml.compose(_decode(path))
    except MarkedYAMLError as error:
        raise _syntax_error(path, error) from error
    except YAMLError as error:
        raise whole.error(f"this is not valid YAML: {str(error).splitlines()[0]}") from error
    if root is None:
        raise whole.error("the file is empty. It needs lines of the form `key: value`.")
    node = _Converter(str(path)).convert(root, 0)
    if not isinstance(node, Table):
        raise node.place.error("expected lines of the form `key: value`.")
    return node


def plain(node: Node) -> Any:
    if isinstance(node, Table):
        return {key: plain(value) for key, value in node.values.items()}
    return node.text if isinstance(node, Text) else [plain(item) for item in node.items]


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Place(str(path)).error(
            f"cannot read it: {error.strerror}. Check the path."
        ) from error
    if len(data) > MAX_BYTES:
        raise Place(str(path)).error(f"it is larger than the limit of {MAX_BYTES // 1024} KiB.")
    lines = re.split(r"\r+\n?|\n", _without_typography(decode(data)))
    return "\n".join(line.rstrip(" \t") for line in lines)


def _without_typography(text: str) -> str:
    parts, end = [], 0
    for path in _PATH.finditer(text):
        quoted = path["quoted"] and json.dumps(path["quoted"], ensure_ascii=False)
        parts += [text[end : path.end(1)].translate(_TYPOGRAPHY), quoted or path["other"] or ""]
        end = path.end()
    return "".join([*parts, text[end:].translate(_TYPOGRAPHY)])


def _syntax_error(path: Path, error: MarkedYAMLError) -> InputError:
    mark = error.problem_mark
    message = f"this is not valid YAML: {error.problem}."
    if isinstance(error, MaxDepthExceededError):
        message = f"this is nested over {_MAX_DEPTH} levels deep. Remove brackets or indentation."
    elif "'\\t'" in str(error.problem):
        message = "YAML does not allow a tab here. Use spaces."
    elif "block scalar" in str(error.context) or "'>'" in str(error.problem):
        message += ' Put a range in quotes, like ">=0.18".'
    elif error.context and error.context_mark and "flow" in error.context:
        message += f" Is the bracket on line {error.context_mark.line + 1} closed?"
    return Place(str(path), mark.line + 1 if mark else None).error(message)


class _Converter:
    def __init__(self, source: str) -> None:
        self._source = source
        self._count = 0

    def convert(self, node: nodes.Node, depth: int) -> Node:
        place = Place(self._source, node.start_mark.line + 1)
        self._count += 1
        if self._count > MAX_VALUES or depth > _MAX_DEPTH:
            raise place.error(
                f"this expands to over {MAX_VALUES} values or {_MAX_DEPTH} levels. "
                "Use fewer aliases."
            )
        if isinstance(node, nodes.ScalarNode):
            return Text(place, "" if str(node.tag).endswith(":null") else node.value.strip())
        if isinstance(node, nodes.SequenceNode):
            return Items(place, [self.convert(item, depth + 1) for item in node.value])
        return self._table(node, place, depth)

    def _table(self, node: nodes.Node, place: Place, depth: int) -> Table:
        table = Table(place, {}, {})
        merged: list[Node] = []
        for key_node, value_node in node.value:
            key, value = self.convert(key_node, depth + 1), self.convert(value_node, depth + 1)
            if not isinstance(key, Text):
                raise key.place.error("a key must be a single word.")
            if key.text in table.values:
                first = table.key_places[key.text].line
                raise key.place.error(
                    f"{key.text!r} is already set on line {first}. Keep one of them."
                )
            if key.text == "<<":
                merged += value.items if isinstance(value, Items) else [value]
            else:
                table.values[key.text], table.key_places[key.text] = value, key.place
        for other in merged:
            if not isinstance(other, Table):
                raise other.place.error("`<<` takes the alias of a mapping.")
            for name, value in other.values.items():
                table.values.setdefault(name, value)
                table.key_places.setdefault(name, other.key_places[name])
        return table
