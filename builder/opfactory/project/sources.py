"""Reads an op's source, to tell which flags and shortcuts apply to it."""

from __future__ import annotations

import re
from pathlib import Path

from ..cache import file_sha256
from .extraction import Extension, SourceFile
from .layout import SOURCE, Layout

INCLUDE = re.compile(r'(?m)^\s*#\s*include\s*[<"]([^">]+)[">]')


def own_files(source: SourceFile, extension: Extension, layout: Layout) -> dict[Path, str]:
    """Return the text of a file, first, and of every header of DeepSpeed's that it may include."""
    folders = [layout.root / path for path in extension.include_dirs if path.startswith(SOURCE)]
    texts: dict[Path, str] = {}
    pending = [layout.root / source.path]
    while pending:
        path = pending.pop()
        if path.is_file() and (path := path.resolve()) not in texts:
            texts[path] = path.read_text(encoding="utf-8", errors="replace")
            names = INCLUDE.findall(texts[path])
            pending += [folder / name for name in names for folder in (path.parent, *folders)]
    return texts


def hashes(extension: Extension, layout: Layout) -> dict[str, str]:
    """Hash the op's own files, by the paths that they have in DeepSpeed's installed package."""
    root, found = (layout.root / SOURCE).resolve(), {}
    for path in {path for one in extension.sources for path in own_files(one, extension, layout)}:
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
        if name.startswith(("csrc/", "deepspeed/")):
            installed = re.sub("^csrc/", "ops/csrc/", name).removeprefix("deepspeed/")
            # Not the project's copy, whose headers a shortcut may have given include guards.
            found[installed] = file_sha256(layout.stack.source.tree / name)
    return found


def own_code(source: SourceFile, extension: Extension, layout: Layout) -> str:
    return "\n".join(own_files(source, extension, layout).values())


def includes_torch(code: str) -> bool:
    return any(name.startswith(("torch/", "ATen/", "c10/")) for name in INCLUDE.findall(code))
