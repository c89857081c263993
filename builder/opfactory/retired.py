"""Functions that the factory no longer calls. moved.py offers them under their old names."""

from __future__ import annotations

from pathlib import Path

from .job import Job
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
