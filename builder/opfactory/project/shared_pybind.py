"""Compiles pybind11's own code once for all ops of a cell, and reads its headers once.

pybind11 is a library of headers, so each op would parse it and compile its core again. That is
most of the time that a file of bindings takes. gcc's ``#pragma interface`` leaves a header's inline
functions to the one object that has ``#pragma implementation`` for it, which each op then links.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from .layout import Layout
from .sources import INCLUDE

FEWEST_OPS = 4
"""With fewer, the precompiled header and the shared object take longer than they save."""

HEADER = "bindings.h"
"""What a file of bindings includes first."""
FOLDER = "obj/pybind11"
SOURCE = f"{FOLDER}/pybind11.cpp"
EMPTY = f"{FOLDER}/empty.cpp"
"""Stands in for the header or the source if that does not compile. Each file then has its own."""

_ENTRIES = ("pybind11/pybind11.h", "pybind11/stl.h")
_SHAPES_HEADERS = re.compile(r"-std=.*|-D(TORCH_API_|_GLIBCXX_|PYBIND11_|Py_).*")


def find(include_dirs: Sequence[str], layout: Layout) -> str | None:
    """Return the folder that has pybind11. A torch that is not PyTorch's own may bring none."""
    return next((one for one in include_dirs if (layout.root / one / _ENTRIES[0]).exists()), None)


def write_sources(home: str, layout: Layout) -> None:
    layout.write(EMPTY, b"")
    seen: set[Path] = set()
    paths = [path for name in _ENTRIES for path in _included(f"{home}/{name}", home, layout, seen)]
    # The pragma applies to the file that it stands in, and #line lends it that file's name.
    marks = "".join(f'#line 1 "{path}"\n#pragma interface\n' for path in paths)
    layout.write(f"{FOLDER}/marks.h", marks.encode())
    # Both in the same order, as the first include of a header settles how its path is spelt.
    first = ["marks.h", "torch/csrc/python_headers.h", *_ENTRIES]
    names = sorted({PurePosixPath(path).name for path in paths})
    claims = "".join(f'#pragma implementation "{name}"\n' for name in names)
    layout.write(SOURCE, (claims + _includes([*first, "../pybind11_uses.h"])).encode())
    layout.write(f"{FOLDER}/{HEADER}", _includes([*first, "torch/extension.h"]).encode())


def common_flags(flags: Sequence[str], layout: Layout) -> list[str]:
    """Return those of a file's flags that bear on torch's and Python's headers."""
    markers = ("torch/types.h", "torch/extension.h", "Python.h", _ENTRIES[0])
    folders = [
        folder
        for flag, folder in itertools.pairwise(flags)
        if flag == "-isystem" and any((layout.root / folder / name).exists() for name in markers)
    ]
    return [
        f"-I{FOLDER}",
        *(word for folder in folders for word in ("-isystem", folder)),
        *sorted(filter(_SHAPES_HEADERS.fullmatch, flags)),
        *("-fPIC", "-O2", "-fopenmp"),
    ]


def fits_precompiled_header(flags: Sequence[str], code: str) -> bool:
    """Whether a file can be compiled as the header is: optimized, and with OpenMP on."""
    level = [flag for flag in flags if flag.startswith("-O")][-1]
    uses_openmp = re.search(r"\bomp\b|_OPENMP", code)
    return level in ("-O2", "-O3") and ("-fopenmp" in flags or not uses_openmp)


def _included(path: str, home: str, layout: Layout, seen: set[Path]) -> Iterator[str]:
    """Yield a header of pybind11 and those that it includes, spelt as gcc spells them."""
    file = layout.root / path
    if file.is_file() and file.resolve() not in seen:
        seen.add(file.resolve())
        yield path
        for name in INCLUDE.findall(file.read_text(encoding="utf-8", errors="replace")):
            folder = home if name.startswith("pybind11/") else path.rpartition("/")[0]
            yield from _included(f"{folder}/{name}", home, layout, seen)


def _includes(names: Sequence[str]) -> str:
    return "".join(f"#include <{name}>\n" for name in names)
