"""Finds the environment that a user means, and the uv or Poetry project that it belongs to."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..ds_prebuilt_ops.spec.project import LockedProject, projects_in
from ..errors import FactoryError, InputError
from ..system.process import Log

_HAS_TORCH = "import importlib.util as u; exit(u.find_spec('torch') is None)"


def active_environment() -> str:
    """Take the active one, else the project's, else the first Python on PATH that has torch."""
    named = [os.environ[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    project = _project_around(Path.cwd())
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


def _project_around(folder: Path) -> LockedProject | None:
    return next(iter(projects_in([folder, *folder.parents])), None)


def project_of(prefix: Path) -> LockedProject | None:
    for project in filter(None, map(_project_around, (prefix.parent, Path.cwd()))):
        if (own := _environment_of(project)) and prefix.samefile(own):
            return project
    return None


def _environment_of(project: LockedProject) -> str | None:
    name = os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv") if project.tool == "uv" else ".venv"
    if (project.lock.parent / name).is_dir():
        return str(project.lock.parent / name)
    if project.tool == "poetry":  # By default it keeps them elsewhere.
        lines = (
            _output("poetry", "env", "info", "--path", cwd=project.lock.parent) or ""
        ).splitlines()
        return next(filter(os.path.isdir, lines), None)
    return None


def _has_torch(python: str) -> bool:
    return _output(python, "-c", _HAS_TORCH) is not None


def _output(*command: str, cwd: Path = Path("/")) -> str | None:
    try:
        return Log(Path(os.devnull)).run(command[0], command, env=os.environ, cwd=cwd)
    except FactoryError:
        return None
