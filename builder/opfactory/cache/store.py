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
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import pydantic
from filelock import FileLock, Timeout

from ..errors import InputError
from . import in_use, permissions

MARKER = ".complete"
"""Vouches for an entry. Its time of modification is that of the entry's last use."""
LIMIT = "OPFACTORY_CACHE_LIMIT"
OBJECTS = "objects"
SHARED_FILES = "files"
SCRATCH = "tmp"
TAG = "CACHEDIR.TAG"
"""Says that the factory made the folder. Backup programs pass over a folder that has one."""
TAG_TEXT = "Signature: 8a477f597d28d172789f06886806bc55\n# opfactory's cache\n"

_RESULTS = "results"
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
    limit: int | None = field(default=None, kw_only=True)
    """In bytes. Without one, the cache may take all of its disk but a reserve."""
    make_room: Callable[[str, int], None] = field(default=lambda what, size: None, kw_only=True)
    """Called before a download, with the most bytes that it may take."""
    end_downloads: Callable[[], None] = field(default=lambda: None, kw_only=True)
    """Called when a cell has all that it needs, so that the next one may download."""
    uses: dict[Path, in_use.Use] = field(default_factory=dict, kw_only=True, compare=False)
    """The entries that this object has handed out. No build drops one until its use ends."""

    @staticmethod
    def location() -> Path:
        root = Path(os.environ.get("OPFACTORY_CACHE") or platformdirs.user_cache_dir("opfactory"))
        try:
            return root.expanduser().resolve()
        except RuntimeError as error:  # It starts at the home of an unknown user.
            raise InputError(f"OPFACTORY_CACHE is {root}: {error} Write its full path.") from error

    @classmethod
    def open(cls) -> Cache:
        root = cls.location()
        cache = cls(root, limit=_limit())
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
            self.uses[path] = in_use.Use(path)
        return path

    def recall(self, key: str) -> bytes | None:
        """Return what ``remember`` was given, unless it has been pruned since."""
        path = self.folder(OBJECTS) / _RESULTS / key
        try:
            os.utime(path)
            return path.read_bytes()
        except OSError:
            return None

    def remember(self, key: str, result: bytes = b"") -> None:
        """Keep the result of some work. The key is a hash of all that could change it."""
        folder = self.folder(OBJECTS) / _RESULTS
        folder.mkdir(exist_ok=True)
        staged = folder / uuid.uuid4().hex
        staged.write_bytes(result)
        staged.replace(folder / key)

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
    def scratch(self, suffix: str = "") -> Iterator[Path]:
        """A private folder on the cache's disk; the system's is often too small for torch.

        While one is held, the cache is not pruned.
        """
        with self.locked(SCRATCH, f"{_host()}-{uuid.uuid4().hex[:16]}{suffix}") as path:
            try:
                with self.locked(SCRATCH, "pruning"):
                    path.mkdir(mode=0o700)
                yield path
            finally:
                _remove_scratch(path)

    def has_other_hosts(self) -> bool:
        """Whether one may be at work. Its locks need not show here, on a network file system."""
        folders = filter(Path.is_dir, self.folder(SCRATCH).iterdir())
        return any(not path.name.startswith(_host()) for path in folders)

    def sweep(self, pattern: str = "*") -> bool:
        """Remove the scratch folders of killed runs. Return whether any other is in use."""
        is_busy = False
        for path in filter(Path.is_dir, self.folder(SCRATCH).glob(pattern)):
            try:
                with FileLock(f"{path}.lock", timeout=0):
                    _remove_scratch(path)
            except (Timeout, PermissionError):
                is_busy = True
        return is_busy


def _remove_scratch(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        Path(f"{path}.lock").unlink()


def _limit() -> int | None:
    text = os.environ.get(LIMIT, "").strip()
    if not text:
        return None
    try:
        size = pydantic.TypeAdapter(pydantic.ByteSize).validate_python(text)
    except pydantic.ValidationError:
        size = pydantic.ByteSize(0)
    if size < 10**6:  # A bare number would be bytes, which nobody means.
        raise InputError(f"{LIMIT} is {text!r}. Set it to a size such as 40GB, or unset it.")
    return int(size)


def _host() -> str:
    return digest(socket.gethostname())[:8]
