"""Functions that the factory no longer calls. moved.py offers them under their old names."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .cache import digest
from .job import Job
from .project.extraction import Extension, SourceFile
from .project.layout import Layout
from .project.sources import includes_torch, own_code
from .provision import pinned, pip


def packaging_wheel(job: Job) -> Path:
    """The loader 0.1.0 required ``packaging``, so indexes carried it."""
    options = ["--no-deps", "--only-binary=:all:", "--python-version=3.9"]
    found = pinned.download(
        job,
        "packages",
        "packaging-python3.9",
        "packaging",
        lambda path, pins: pip.download(job, path, ["packaging"], pins, options),
    )
    return next(found.path.glob("*.whl"))


def mergeable(
    sources: Sequence[SourceFile], extension: Extension, layout: Layout
) -> list[SourceFile]:
    """Return the C++ files that each read torch's headers, if they could be compiled as one."""
    found = [
        source
        for source in sources
        if source.path.endswith(".cpp") and includes_torch(own_code(source, extension, layout))
    ]
    return found if found[1:] and len({source.flags for source in found}) == 1 else []


def merge(sources: Sequence[SourceFile], extension: Extension, layout: Layout) -> str:
    """Write a file that includes all of these, and return its path."""
    text = "".join(f'#include "{source.path}"\n' for source in sources)
    path = f"{extension.name}-merged-{digest(text)[:8]}.cpp"
    layout.write(path, text.encode())
    return path
