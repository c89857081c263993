"""Finds the environment that a user means, and the uv or Poetry project that it belongs to."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..cache import file_sha256
from ..errors import FactoryError, InputError
from ..system.process import Log

_HAS_TORCH = "import importlib.util as u; exit(u.find_spec('torch') is None)"


@dataclass(frozen=True)
class Project:
    tool: str
    folder: Path

    def locks(self, wheel: Path) -> bool:
        return file_sha256(wheel).encode() in (self.folder / f"{self.tool}.lock").read_bytes()

    def line_to_add(self, wheels: Sequence[Path]) -> str:
        """The project gets copies, unless it has the files, so that it works in any clone."""
        folder = self.folder.resolve()
        # Poetry reads paths from the project's folder, and uv from the current one.
        steps = [] if Path.cwd() == folder else [["cd", str(folder)]]
        paths = [wheel.resolve() for wheel in wheels]
        if not all(path.is_relative_to(folder) for path in paths):
            steps += [["mkdir", "-p", "wheels"], ["cp", *map(str, paths), "wheels"]]
            paths = [folder / "wheels" / path.name for path in paths]
        steps.append([self.tool, "add", *(f"./{path.relative_to(folder)}" for path in paths)])
        return " && ".join(map(shlex.join, steps))


def active_environment() -> str:
    """Take the active one, else the project's, else the first Python on PATH that has torch."""
    named = [os.environ[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    project = project_around(Path.cwd())
    # conda activates its base environment in every shell, which says nothing of what is meant.
    is_base = not os.environ.get("VIRTUAL_ENV") and os.environ.get("CONDA_DEFAULT_ENV") == "base"
    own = _environment_of(project) if project and (is_base or not named) else None
    if own and _has_torch(f"{own}/bin/python"):
        return own
    if named:  # With a venv and a conda environment both active, PATH tells which came last.
        on_path = (str(Path(folder).parent) for folder in os.get_exec_path())
        return next((prefix for prefix in on_path if prefix in named), named[0])
    for folder in os.get_exec_path():
        python = shutil.which("python", path=folder) or shutil.which("python3", path=folder)
        if python and _has_torch(python):
            return python
    raise InputError(
        "no environment is active, and no Python on PATH has torch. Activate one, or name its "
        "folder or its Python, as in: opfactory install .venv"
    )


def project_around(folder: Path) -> Project | None:
    projects = (Project(tool, at) for at in (folder, *folder.parents) for tool in ("uv", "poetry"))
    return next((one for one in projects if (one.folder / f"{one.tool}.lock").exists()), None)


def project_of(prefix: Path) -> Project | None:
    for project in filter(None, map(project_around, (prefix.parent, Path.cwd()))):
        if (own := _environment_of(project)) and prefix.samefile(own):
            return project
    return None


def _environment_of(project: Project) -> str | None:
    name = os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv") if project.tool == "uv" else ".venv"
    if (project.folder / name).is_dir():
        return str(project.folder / name)
    if project.tool == "poetry":  # By default it keeps them elsewhere.
        lines = (_output("poetry", "env", "info", "--path", cwd=project.folder) or "").splitlines()
        return next(filter(os.path.isdir, lines), None)
    return None


def _has_torch(python: str) -> bool:
    return _output(python, "-c", _HAS_TORCH) is not None


def _output(*command: str, cwd: Path = Path("/")) -> str | None:
    try:
        return Log(Path(os.devnull)).run(command[0], command, env=os.environ, cwd=cwd)
    except FactoryError:
        return None
