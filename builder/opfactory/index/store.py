"""Where an index's files are kept."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from ..errors import InputError


class Store(Protocol):
    """Every write is atomic: a reader sees a whole file or none, whenever the writer dies."""

    def read(self, path: str) -> bytes | None: ...

    def exists(self, path: str) -> bool: ...

    def names(self, folder: str) -> list[str]:
        """In no order."""

    def modified(self, path: str) -> datetime: ...

    def create(self, path: str, data: bytes) -> bool:
        """Write a file that never changes, unless it exists. Exactly one writer gets True."""

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace a file by ``change(its contents)``, with no other update in between."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._file_lock: FileLock | None = None

    @classmethod
    def open(cls, root: Path) -> FolderStore:
        """Make sure that the folder can be written to, before any work depends on it."""
        store = cls(root)
        try:
            with store._lock():
                return store
        except OSError as error:
            raise InputError(
                f"cannot write an index in {root}: {error.strerror}. Name another folder."
            ) from error

    def read(self, path: str) -> bytes | None:
        try:
            return (self.root / path).read_bytes()
        except FileNotFoundError:
            return None

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp((self.root / path).stat().st_mtime, timezone.utc)

    def exists(self, path: str) -> bool:
        return (self.root / path).exists()

    def names(self, folder: str) -> list[str]:
        return os.listdir(self.root / folder) if (self.root / folder).is_dir() else []

    def create(self, path: str, data: bytes) -> bool:
        with self._lock():
            if (self.root / path).exists():
                return False
            self._write(path, data)
            return True

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        with self._lock():
            old = self.read(path)
            new = change(old)
            if new != old:
                self._write(path, new)

    def _lock(self) -> FileLock:
        # The kernel frees it when its holder dies, so there is never a lock to delete.
        self._make_folder(self.root / ".staging")
        if self._file_lock is None:  # Making one takes the longer, the more there have been.
            self._file_lock = FileLock(self.root / ".staging/lock", mode=self._mode(0o644))
        return self._file_lock

    def _write(self, path: str, data: bytes) -> None:
        # One name will do under the lock, and what a killed writer left is then written over.
        staged = self.root / ".staging/next"
        staged.unlink(missing_ok=True)
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(file.fileno(), self._mode(0o644))
            os.fsync(file.fileno())
        self._make_folder((self.root / path).parent)
        staged.replace(self.root / path)

    def _make_folder(self, folder: Path) -> None:
        if folder == self.root:  # Its mode says who may read, so that is left to the umask.
            folder.mkdir(parents=True, exist_ok=True)
        elif not folder.is_dir():
            self._make_folder(folder.parent)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                folder.chmod(self._mode(0o755))

    def _mode(self, readable: int) -> int:
        """Whoever may enter the root can read, and a group that has the root can write."""
        inherited = 0o2020 if readable & 0o100 else 0o020
        return readable | (self.root.stat().st_mode & inherited)
