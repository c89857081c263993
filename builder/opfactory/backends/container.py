"""Builds a cell's project in a container, through cibuildwheel.

Everything is downloaded beforehand, with the user's settings. So no index URL, password or
certificate enters the container, and it has a network only to reach a remote cache.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..cache import OBJECTS
from ..cell import host_arch
from ..job import Job
from ..project import FRONT_FILES, Project, object_cache
from ..provision import toolchain
from ..system.process import bare_environment
from ..system.resources import parallel_compiles
from .engine import Engine, Image
from .interface import ninja_progress

# cibuildwheel does its own chores with the Python of this name.
_CHORES = "cp39-cp39"


@dataclass(frozen=True)
class ContainerBackend:
    build_image: Image
    verify_image: Image

    @classmethod
    def prepare(cls, job: Job, engine: Engine) -> ContainerBackend:
        backend = cls(engine.image(job, "build"), engine.image(job, "verify"))
        with job.cache.scratch() as scratch:  # An engine may answer, and yet start no container.
            backend.verify_image.run(job, ["/bin/sh", "-c", ":"], scratch, {})
        return backend

    def fetch(self, job: Job, python: str) -> Path:
        """Return what becomes /opt/python, so that the base image needs no Python."""
        base, name = toolchain.python(job, python), "cp{0}-cp{0}".format(python.replace(".", ""))

        def fill(path: Path) -> None:
            command = [str(base), "-m", "venv", str(path / name)]
            job.log.run("making an environment", command, env=bare_environment(path))
            if name != _CHORES:
                (path / _CHORES).symlink_to(name)

        return job.cache.entry("container-pythons", base.parents[1].name, fill)

    def build_wheel(self, job: Job, project: Project, folder: Path) -> Path:
        root, python = project.layout.root, project.layout.stack.python_version
        engine, jobs = self.build_image.engine, parallel_compiles()
        pythons = self.fetch(job, python)
        job.progress(f"compiling in {self.build_image.name}, {jobs} at a time")
        writable, remote = [root, job.cache.folder(OBJECTS)], urlsplit(object_cache.remote() or "")
        writable += filter(None, [job.turns])
        if remote.scheme == "file":
            writable.append(Path(unquote(remote.path)))
            writable[-1].mkdir(parents=True, exist_ok=True)
        sandbox = engine.sandbox(job, writable, network=bool(remote.netloc))
        with job.cache.scratch() as front, sandbox as arguments:
            # cibuildwheel would copy the project in, without what its links point to. So it gets
            # only the PEP 517 hooks, which work in the mounted folder.
            for name in FRONT_FILES:
                shutil.copy(root / name, front)
            create = [*arguments, f"--volume={pythons}:/opt/python:ro"]
            settings = {
                "build": _toml(f"cp{python.replace('.', '')}-manylinux_{host_arch()}"),
                "enable": '["cpython-prerelease"]',
                f"manylinux-{host_arch()}-image": _toml(self.build_image.name),
                "container-engine.name": _toml(engine.name),
                "container-engine.create-args": _toml(create),
                "container-engine.disable-host-mount": "true",
                "build-frontend": '{name = "pip", args = ["--no-build-isolation", "--no-index"]}',
                "build-verbosity": "1",
                "config-settings": f'{{jobs = "{jobs}", folder = {_toml(str(root))}}}',
                "repair-wheel-command": '""',  # Both backends end in the factory's auditwheel.
                "audit-command": '""',  # It would download its tools, past the user's settings.
            }
            lines = (f"{key} = {value}\n" for key, value in settings.items())
            (front / "cibuildwheel.toml").write_text("".join(["[tool.cibuildwheel]\n", *lines]))
            flags = ["--platform=linux", "--config-file=cibuildwheel.toml"]
            variables = {k: v for k, v in os.environ.items() if not k.startswith("CIBW_")}
            variables["PATH"] = engine.search_path(front)
            job.log.run(
                "compiling",
                [sys.executable, "-u", "-m", "cibuildwheel", *flags, "--output-dir", folder],
                env=variables,
                cwd=front,
                on_line=ninja_progress(job),
            )
        return next(folder.glob("*.whl"))


def _toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)
