"""Measures and prunes the cache."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import FactoryError, InputError
from . import in_use
from .store import MARKER, OBJECTS, SCRATCH, SHARED_FILES, TAG, TAG_TEXT, Cache

CONDA = "conda-downloads"
INSTALLED = "installed"
"""The wheels that `install` has put into environments, whose `pip freeze` names these files."""
_LOOSE_FILES = (OBJECTS, "logs")
ENTRIES = (
    "torch",
    "toolchains",
    "packages",
    "sdists",
    "sources",
    "deepspeed",
    "deepspeed-wheels",
    "container-pythons",
    "wheels",
)


@dataclass(frozen=True)
class Usage:
    kind: str
    bytes: int


def measure(cache: Cache) -> list[Usage]:
    """A file with several links counts once, for the first kind that has it."""
    seen: set[int] = set()
    found = []
    for kind in (*ENTRIES, INSTALLED, *_LOOSE_FILES, "git", CONDA, SHARED_FILES, SCRATCH):
        sizes = {status.st_ino: status.st_size for _, status in files(cache.root / kind)}
        found.append(Usage(kind, sum(size for inode, size in sizes.items() if inode not in seen)))
        seen.update(sizes)
    return [usage for usage in found if usage.bytes]


def prune(cache: Cache, days: float) -> None:
    """Remove what no run has used for that long. With no days, installed wheels go too."""
    if not is_the_factorys(cache):
        raise InputError(
            f"{cache.root} held other files before the factory used it, so nothing is pruned. "
            "Set OPFACTORY_CACHE to a folder of its own."
        )
    limit = time.time() - days * 86400
    with cache.locked(SCRATCH, "pruning"):
        if cache.sweep():
            raise FactoryError(f"a build is using {cache.root}. Prune it when that has ended.")
        kinds = ENTRIES if days else (*ENTRIES, INSTALLED)
        for entry in (path for kind in kinds for path in folders(cache.root / kind)):
            if modified(entry / MARKER) <= limit:
                remove(entry)
        for mirror in folders(cache.root / "git"):
            if modified(mirror / "FETCH_HEAD") <= limit:
                shutil.rmtree(mirror)
        for path, status in (file for kind in _LOOSE_FILES for file in files(cache.root / kind)):
            if status.st_mtime <= limit:
                path.unlink()
        remove_unshared(cache)


def is_the_factorys(cache: Cache) -> bool:
    tag = cache.root / TAG
    return tag.exists() and tag.read_text() == TAG_TEXT


def remove(entry: Path) -> None:
    (entry / MARKER).unlink(missing_ok=True)  # First, in case this is cut short.
    shutil.rmtree(entry)


def remove_unshared(cache: Cache) -> None:
    """Remove the shared files and conda packages that no entry has any more."""
    for path, status in files(cache.root / SHARED_FILES):
        if status.st_nlink == 1:
            path.unlink(missing_ok=True)
    with contextlib.suppress(BlockingIOError), in_use.alone(cache.root / CONDA):
        # A toolchain's licences are read from its packages' folders.
        needed = {path.stem for path in cache.root.glob("toolchains/*/conda-meta/*.json")}
        for package in folders(cache.root / CONDA / "packages"):
            if package.name not in needed:
                shutil.rmtree(package)
        if not needed:
            shutil.rmtree(cache.root / CONDA, ignore_errors=True)


def folders(parent: Path) -> list[Path]:
    return [path for path in parent.glob("*") if path.is_dir() and not path.is_symlink()]


def modified(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            try:
                yield path, path.lstat()
            except FileNotFoundError:  # A running build has removed it.
                continue
