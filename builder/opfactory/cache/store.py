"""The factory's cache: folders that are filled once and then shared between cells and runs."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import socket
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from ..errors import InputError
from . import permissions

MARKER = ".complete"
"""Vouches for an entry. Its time of modification is that of the entry's last use."""
OBJECTS = "objects"
SHARED_FILES = "files"
SCRATCH = "tmp"
TAG = "CACHEDIR.TAG"
"""Says that the factory made the folder. Backup programs pass over a folder that has one."""
TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# opfactory's cache\n"

_WORTH_SHARING = 64 << 10


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_sha256(path: Path) -> str:
    found = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            found.update(block)
    return found.hexdigest()


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def open(cls) -> Cache:
        root = Path(os.environ.get("OPFACTORY_CACHE") or platformdirs.user_cache_dir("opfactory"))
        cache = cls(root.expanduser().resolve())
        try:
            permissions.share_as(cache.folder())
            if not {path.name for path in cache.folder().iterdir()} - {"lost+found"}:
                (cache.root / TAG).write_text(TAG_TEXT)
            # Some network file systems keep locks on each host, so leave other hosts' alone.
            cache.sweep(f"{_host()}-*")
            with cache.scratch():
                return cache
        except OSError as error:
            raise InputError(
                f"cannot write to the cache, {root}: {error.strerror}. "
                "Set OPFACTORY_CACHE to a folder that you can write to."
            ) from error

    def folder(self, *names: str) -> Path:
        path = self.root.joinpath(*names)
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextlib.contextmanager
    def locked(self, kind: str, name: str) -> Iterator[Path]:
        """Hold an entry against other builds. The kernel frees the lock if this one dies."""
        if "/" in name or name.startswith("."):
            raise InputError(f"{name!r} is not a valid name or version.")
        with FileLock(self.folder(kind) / f"{name}.lock"):
            yield self.root / kind / name

    def holds(self, kind: str, name: str) -> bool:
        return (self.root / kind / name / MARKER).exists()

    def entry(self, kind: str, name: str, fill: Callable[[Path], object]) -> Path:
        """Return a folder that ``fill`` has completed, now or in an earlier run.

        It is filled in place, as a conda prefix cannot be moved. A marker vouches for it.
        """
        with self.locked(kind, name) as path:
            marker = path / MARKER
            if not marker.exists():
                shutil.rmtree(path, ignore_errors=True)
                path.mkdir()
                try:
                    fill(path)
                except BaseException:
                    shutil.rmtree(path, ignore_errors=True)  # It may be what filled the disk.
                    raise
            marker.touch()
        return path

    def share(self, folder: Path) -> None:
        """Make a folder's large files hard links to the one copy of each that the cache keeps."""
        store = self.folder(SHARED_FILES)
        for path in list(folder.rglob("*")):
            if path.is_file() and not path.is_symlink() and path.stat().st_size >= _WORTH_SHARING:
                kept, link = store / file_sha256(path), path.with_name(f"{path.name}.link")
                with contextlib.suppress(OSError):  # Without hard links, it stays a copy.
                    if not kept.exists():
                        kept.hardlink_to(path)
                    elif file_sha256(kept) == kept.name:
                        link.hardlink_to(kept)
                        link.replace(path)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder on the cache's disk; the system's is often too small for torch.

        While one is held, the cache is not pruned.
        """
        with self.locked(SCRATCH, f"{_host()}-{uuid.uuid4().hex[:12]}") as path:
            try:
                with self.locked(SCRATCH, "pruning"):
                    path.mkdir(mode=0o700)
                yield path
            finally:
                _remove_scratch(path)

    def sweep(self, pattern: str = "*") -> bool:
        """Remove the scratch folders of killed runs. Return whether any other is in use."""
        in_use = False
        for path in filter(Path.is_dir, self.folder(SCRATCH).glob(pattern)):
            try:
                with FileLock(f"{path}.lock", timeout=0):
                    _remove_scratch(path)
            except (Timeout, PermissionError):
                in_use = True
        return in_use


def _remove_scratch(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        Path(f"{path}.lock").unlink()


def _host() -> str:
    return digest(socket.gethostname())[:8]
