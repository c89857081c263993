"""Builds a cell's project on this machine, through ``build``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import build

from ..job import Job
from ..project import Project
from ..system.process import CommandError
from ..system.resources import parallel_compiles
from .interface import ninja_progress


class HostBackend:
    verify_image = None

    def fetch(self, job: Job, python: str) -> None:
        """The factory's own Python runs the project."""

    def build_wheel(self, job: Job, project: Project, folder: Path) -> Path:
        root = project.layout.root

        def run(
            cmd: Sequence[str],
            cwd: str | None = None,
            extra_environ: Mapping[str, str] | None = None,
        ) -> None:
            variables = {**project.layout.environment(), **(extra_environ or {})}
            job.log.run("compiling", cmd, env=variables, cwd=root, on_line=ninja_progress(job))

        jobs = parallel_compiles()
        job.progress(f"compiling, {jobs} at a time")
        try:
            builder = build.ProjectBuilder(root, runner=run)
            return Path(builder.build("wheel", folder, {"jobs": str(jobs)}))
        except build.BuildBackendException as error:
            if isinstance(error.exception, CommandError):
                raise error.exception from None
            raise
