"""Where an index's files are kept."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from ..errors import InputError


class Store(Protocol):
    """Every write is atomic: a reader sees a whole file or none, whenever the writer dies."""

    def read(self, path: str) -> bytes | None: ...

    def exists(self, path: str) -> bool: ...

    def names(self, folder: str) -> list[str]: ...

    def create(self, path: str, data: bytes) -> bool:
        """Write a file that never changes, unless it exists. Exactly one writer gets True."""

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        """Replace a file by ``change(its contents)``, with no other update in between."""


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root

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

    def exists(self, path: str) -> bool:
        return (self.root / path).exists()

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(self.root / folder)) if (self.root / folder).is_dir() else []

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
        (self.root / ".staging").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / ".staging/lock")

    def _write(self, path: str, data: bytes) -> None:
        # One name will do under the lock, and what a killed writer left is then written over.
        staged = self.root / ".staging/next"
        staged.unlink(missing_ok=True)
        with staged.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        staged.replace(self.root / path)
