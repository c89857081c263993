"""Gives a file only the parts of torch that it names, in the ops of recipes/shortcuts.yaml."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from .extraction import Extension, SourceFile
from .layout import Layout
from .shortcuts import PYTHON

HEADERS = Path(__file__).with_name("headers")
FOLDER = "stand-ins"
"""Where a project has its copy of those."""

_GIL_RELEASE = re.compile(r"\b(py|pybind11)::gil_scoped_release\b")
_CALL = re.compile(r"\b(at|torch)::(\w+)\s*\(")
_FACTORIES = {"ATen/DeviceAccelerator.h", "torch/csrc/autograd/generated/variable_factories.h"}
_NAMES = {"TORCH_LIBRARY": "torch/library.h", "::Dispatcher": "ATen/core/dispatch/Dispatcher.h"}

_MODULE = re.compile(
    r"(?m)^PYBIND11_MODULE\(TORCH_EXTENSION_NAME, m\)\s*\{"
    r'(\s*m\.def\(\s*"\w+",\s*&\w+,\s*"[^"\\]*"\);)+\s*\}'
)
_TYPE = r"(?:void|bool|int|int64_t|size_t|float|double|(?:at|torch)::Tensor)"
_PARAMETER = rf"\s*(?:const )?{_TYPE}&? \w+(?: = [\w.-]+)?"
_SCOPE = re.compile(r'\bnamespace\s+[\w:]*\s*\{|extern "C"')


def needs_python(code: str) -> bool:
    return bool(PYTHON.search(_GIL_RELEASE.sub("", code)))


def header_flags(is_for_python: bool) -> list[str]:
    """Return the flags that put the stand-ins before torch's own headers."""
    folders = ("python" if is_for_python else "no-python", "lean")
    return [*(f"-I{FOLDER}/{name}" for name in folders), "-DAT_PER_OPERATOR_HEADERS"]


def operator_flags(code: str, extension: Extension, layout: Layout) -> list[str]:
    """Return the flags that declare each operator that the code calls."""
    headers = {header for name, header in _NAMES.items() if name in code}
    for namespace, name in set(_CALL.findall(code)):
        header = f"ATen/ops/{name}.h"
        if any((layout.root / folder / header).exists() for folder in extension.include_dirs):
            # torch::empty is not at::empty, but would mean that if it were not declared.
            headers |= {header, *_FACTORIES} if namespace == "torch" else {header}
    return [word for header in sorted(headers) for word in ("-include", header)]


def split(source: SourceFile, layout: Layout) -> tuple[SourceFile, SourceFile] | None:
    """Cut a file in two: its bindings, and the rest, which then serves every Python.

    That is done only where the bindings are a plain list of the file's own plain functions.
    """
    text = (layout.root / source.path).read_text(encoding="utf-8", errors="replace")
    module = _MODULE.search(text)
    if module is None or _SCOPE.search(text):
        return None
    declarations = ["#include <torch/extension.h>"]
    for name in re.findall(r"&(\w+),", module[0]):
        # After an empty line or a comment, so that nothing such as `static` belongs to it.
        signature = rf"{_TYPE} {name}\((?:{_PARAMETER},?)*\)"
        found = re.findall(rf"(?m)^(?://.*)?\n({signature})\s*\{{", text)
        if len(found) != 1:
            return None
        declarations.append(f"{found[0]};")
    rest = text.replace(module[0], "\n" * module[0].count("\n"))  # No line's number changes.
    path = PurePosixPath(source.path)
    parts = {
        str(path.with_stem(f"{path.stem}-bindings")): "\n".join([*declarations, module[0], ""]),
        str(path.with_stem(f"{path.stem}-rest")): f'#line 1 "{path}"\n{rest}',
    }
    for name, code in parts.items():
        layout.write(name, code.encode())
    bindings, others = (replace(source, path=name) for name in parts)
    return bindings, others
