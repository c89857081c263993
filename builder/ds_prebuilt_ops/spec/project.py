"""The uv or Poetry project of this environment, whose next sync would undo a plain install."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .environment import text_of
from .names import BINARY, BUILD_COMMAND, LOADER, LOCKED, PORTABLE, REPAIR_COMMAND, SUPPLEMENT

SITE = Path(__file__).parents[2]
"""The folder that this package is installed in."""


class LockedProject(NamedTuple):
    tool: str
    lock: Path

    @property
    def repair_command(self) -> str:
        if self.tool == "poetry":
            return f"poetry add $(poetry run {LOADER} resolve --pin)"
        if self.locks(LOCKED):
            upgrade = f"--upgrade-package {LOCKED} --upgrade-package {BINARY}"
            return f"uv sync {upgrade} --reinstall-package {BINARY}"
        if self.locks(PORTABLE) and not self.locks(BINARY):
            upgrade = f"--upgrade-package {LOADER} --upgrade-package {PORTABLE}"
            ours = [PORTABLE, *sorted(set(re.findall(rf"{SUPPLEMENT}-\d+", text_of(self.lock))))]
            return f"uv sync {upgrade} " + " ".join(f"--reinstall-package {one}" for one in ours)
        own = text_of(self.lock.with_name("pyproject.toml"))
        named = " ".join(n for n in (LOADER, BINARY) if re.search(rf"[\"']{n}(?![\w-])", own))
        return f"uv remove {named} && uv add {LOCKED}" if named else f"uv add {LOCKED}"

    def locks(self, name: str) -> bool:
        return f'\nname = "{name}"\n' in text_of(self.lock)


def projects_in(folders: Iterable[Path]) -> list[LockedProject]:
    found = (
        LockedProject(tool, at / f"{tool}.lock") for at in folders for tool in ("uv", "poetry")
    )
    return [project for project in found if project.lock.exists()]


@functools.cache
def current() -> LockedProject | None:
    """Return the project, if its lock file has the loader."""
    folders, by_poetry = [Path(sys.prefix).parent], installer() == "poetry"
    if by_poetry or "UV_PROJECT_ENVIRONMENT" in os.environ:
        folders += [Path.cwd(), *Path.cwd().parents]
    locking = [project for project in projects_in(folders) if project.locks(LOADER)]
    if by_poetry:  # It keeps its environments elsewhere, and a job may start anywhere.
        locking = [
            *(one for one in locking if one.tool == "poetry"),
            LockedProject("poetry", Path()),
        ]
    return next(iter(locking), None)


@functools.cache
def repair_command(index_url: str | None = None) -> str:
    """``index_url`` is one that the user named, which the installer's settings may lack."""
    flag = ""
    if index_url:
        import shlex  # Only here, as every job pays for an import.

        from .urls import redact

        flag = f" --index-url {shlex.quote(redact(index_url))}"
    # A loader that came from a file, as `opfactory install` brings it, has no index to go back to.
    if any((info / "direct_url.json").exists() for info in _dist_info()):
        return BUILD_COMMAND + flag
    project = current()
    return project.repair_command if project else REPAIR_COMMAND + flag


def loader_version() -> str:
    """Return the version that the installer knows, which for a selector is a post-release."""
    return "".join(folder.stem.partition("-")[2] for folder in _dist_info())


def installer() -> str:
    """Name the tool that installed the loader, in lower case."""
    return "".join(
        text_of(info / "INSTALLER").split(" ")[0].strip().lower() for info in _dist_info()
    )


def _dist_info() -> list[Path]:
    return sorted(SITE.glob("ds_prebuilt_ops-*.dist-info"))[-1:]
