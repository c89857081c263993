"""Walks folders for environments and for files that declare dependencies."""

from __future__ import annotations

import errno
import os
import re
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from . import environments, kinds
from .found import real
from .kinds import Reader

_MOST_LEVELS = 100
_PASSED_OVER = re.compile(r"\.git|node_modules|__pycache__|.*\.egg-info")
_VENV_FOLDERS = {"bin", "etc", "include", "lib", "lib64", "local", "share", "Lib", "Scripts"}


@dataclass
class Places:
    readers: dict[Path, Reader] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    _walked: set[Path] = field(default_factory=set)
    _links: deque[Path] = field(default_factory=deque)

    def add(self, root: Path) -> None:
        try:
            root.stat()
            if not root.is_dir():
                self.readers[root] = _reader_of_named_file(root)
                return
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{root} does not exist. Name a folder, an environment or a file."
            ) from None
        except OSError as error:
            self._report(root, error)
            return
        # Links come last, so that a folder is found under its own name if it can be.
        self._links.append(root)
        while self._links:
            self._walk(self._links.popleft(), 0, is_among_requirements=False)

    def _walk(self, folder: Path, level: int, is_among_requirements: bool) -> None:
        if real(folder) in self._walked:
            return
        if level > _MOST_LEVELS:
            self.problems.append(
                f"{folder}: it is more than {_MOST_LEVELS} folders deep. Scan it by itself."
            )
            return
        self._walked.add(real(folder))
        try:
            entries = self._entries(folder)
        except OSError as error:
            self._report(folder, error)
            return
        is_among_requirements |= real(folder).name.lower() == "requirements"
        has_requirements = is_among_requirements or "requirements" in folder.name.lower()
        folders = []
        for entry in entries:
            path = folder / entry.name
            try:
                if not entry.is_dir():
                    if reader := kinds.reader_of(path, has_requirements):
                        self.readers[path] = reader
                elif not entry.is_symlink():
                    folders.append(path)
                elif real(folder).is_relative_to(real(path)):
                    raise OSError(errno.ELOOP, "it leads to a folder that holds it")
                else:
                    self._links.append(path)
            except OSError as error:
                self._report(path, error)
        for path in folders:
            self._walk(path, level + 1, is_among_requirements)

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        """List what is still to be searched, once any installed packages here are noted."""
        with os.scandir(folder) as listing:
            entries = {one.name: one for one in listing if not _PASSED_OVER.fullmatch(one.name)}
        names = set(entries)
        is_target = "torch" in names and any(folder.glob("deepspeed-*.dist-info"))
        if environments.is_environment(folder):
            self.readers[folder] = environments.read
            # conda's base holds its other environments, and a project can be its own venv.
            names = names & {"envs"} if "conda-meta" in names else names - _VENV_FOLDERS
        elif real(folder).name in environments.SITE_NAMES or is_target:
            self.readers[folder] = environments.read_site
            names = set()
        return [entries[name] for name in sorted(names)]

    def _report(self, path: Path, error: OSError) -> None:
        if error.errno == errno.ELOOP:
            self.problems.append(f"{path}: it is a link loop. Remove the link, or correct it.")
        else:
            self.problems.append(f"{path}: {error.strerror}.")


def _reader_of_named_file(path: Path) -> Reader:
    reader = kinds.reader_of(path, is_among_requirements=True)
    if reader is None:
        raise InputError(
            f"{path} is not a requirements file, a lock, a pyproject.toml or conda's "
            "environment.yml. Name one of those, or its folder."
        )
    return reader
