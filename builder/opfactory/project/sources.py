"""Reads an op's source, to tell which files it is made of and which flags apply to it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..cache import file_sha256
from .extraction import Extension, SourceFile
from .layout import SOURCE, Layout

INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*[<"]([^">]+)[">]')
_INCLUDE_FLAG = re.compile(r"^-(I|isystem|iquote|idirafter)=?")


def own_files(source: SourceFile, extension: Extension, layout: Layout) -> dict[Path, str]:
    """Return the text of a file, first, and of every header of DeepSpeed's that it may include."""
    return _search(source, extension, layout)[0]


def own_code(source: SourceFile, extension: Extension, layout: Layout) -> str:
    return "\n".join(own_files(source, extension, layout).values())


def includes_torch(code: str) -> bool:
    return any(name.startswith(("torch/", "ATen/", "c10/")) for name in INCLUDE.findall(code))


def hashes(extension: Extension, layout: Layout) -> dict[str, str]:
    """Hash the op's own files, by the paths that they have in DeepSpeed's installed package."""
    paths = {path for source in extension.sources for path in own_files(source, extension, layout)}
    return {name: file_sha256(path) for name, path in _as_installed(paths, layout).items()}


def absent(extension: Extension, layout: Layout) -> list[str]:
    """List where a compiler looks for the op's headers and finds none. A file there would count."""
    paths = {path for source in extension.sources for path in _search(source, extension, layout)[1]}
    return sorted(_as_installed(paths, layout))


def _search(
    source: SourceFile, extension: Extension, layout: Layout
) -> tuple[dict[Path, str], set[Path]]:
    """Follow each #include into each folder. Return the files found, and the paths with none."""
    folders = _include_folders(source, extension, layout)
    texts: dict[Path, str] = {}
    missing = set()
    pending = [f"{layout.root}/{source.path}"]
    while pending:
        path, text = _look_up(pending.pop(), layout)
        if text is None:
            missing.add(path)
        elif path not in texts:
            texts[path], places = text, (path.parent, *folders)
            names = INCLUDE.findall(text)
            pending += [os.path.join(folder, name) for name in names for folder in places]
    return texts, missing


def _look_up(name: str, layout: Layout) -> tuple[Path, str | None]:
    if name not in layout.looked_up:
        path = Path(os.path.realpath(name))
        text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else None
        layout.looked_up[name] = path, text
    return layout.looked_up[name]


def _include_folders(source: SourceFile, extension: Extension, layout: Layout) -> list[Path]:
    """A builder may also name one among its flags."""
    in_flags = (_INCLUDE_FLAG.sub("", flag) for flag in source.flags)
    names = (name for name in (*extension.include_dirs, *in_flags) if not name.startswith("-"))
    paths = ((layout.root / name).resolve() for name in names)
    tree = (layout.root / SOURCE).resolve()
    return [path for path in dict.fromkeys(paths) if path.is_relative_to(tree)]


def _as_installed(paths: Iterable[Path], layout: Layout) -> dict[str, Path]:
    root, found = (layout.root / SOURCE).resolve(), {}
    for path in paths:
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
        if name.startswith(("csrc/", "deepspeed/")):
            found[re.sub("^csrc/", "ops/csrc/", name).removeprefix("deepspeed/")] = path
    return found
