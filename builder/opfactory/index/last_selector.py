"""A small process that outlives a killed build, and makes the selector that it still owed."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .static import StaticIndex
from .store import FolderStore


@contextlib.contextmanager
def assured(root: Path) -> Iterator[None]:
    command = [sys.executable, "-m", __name__, str(root)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    sys.stdin.read()  # The pipe closes when the build dies.
    if Path(sys.argv[1], "packages").is_dir():
        StaticIndex(FolderStore(Path(sys.argv[1]))).refresh()
