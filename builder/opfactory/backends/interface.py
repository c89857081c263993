"""What the pipeline needs of a backend, and what the two share."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from ..job import Job
from ..project import Project
from ..scripts.compile_object import REPORT
from .engine import Image


class Backend(Protocol):
    @property
    def verify_image(self) -> Image | None:
        """A compiler-free image in which to try each wheel too."""

    def fetch(self, job: Job, python: str) -> object:
        """Download what building for that Python needs, beyond the cell's own inputs."""

    def build_wheel(self, job: Job, project: Project, folder: Path) -> Path:
        """Return a wheel that auditwheel has yet to see."""


def ninja_progress(job: Job) -> Callable[[str], None]:
    """A compile says for itself, in the line after ninja's, whether the cache had its object."""
    counter = ""

    def on_line(line: str) -> None:
        nonlocal counter
        line = line.strip()
        if step := re.match(r"(\[\d+/\d+\]) (obj/)?", line):
            counter = step[1]
            if not step[2]:
                job.progress(line)
        elif line.startswith(REPORT):
            job.progress(f"{counter} {line.removeprefix(REPORT)}")

    return on_line
