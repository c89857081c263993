"""How many compiles this process may run at once."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError

BYTES_PER_COMPILE = 2 << 30


def parallel_compiles(root: Path = Path("/")) -> int:
    """``root`` is where /proc and /sys are."""
    named = os.environ.get("OPFACTORY_JOBS", "").strip()
    if named:
        if not (named.isdecimal() and int(named)):
            raise InputError(f"OPFACTORY_JOBS is {named!r}. Set it to 1 or more, or unset it.")
        return int(named)
    cores = [len(os.sched_getaffinity(0))]
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups(root):
        # The first name of each kind is cgroup v2's, the others v1's.
        share = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(share) == 2:
            cores.append(math.ceil(share[0] / share[1]))
        memory += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return max(1, min(*cores, min(memory) // BYTES_PER_COMPILE))


def _cgroups(root: Path) -> Iterator[Path]:
    """Yield this process's groups and all above them, whose limits bind it too."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """No limit is written as ``max`` or -1, and is left out."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def is_disk_full(error: Exception) -> bool:
    """Compilers, pip and shutil each say so in their own way, and some at great length."""
    text = f"{error}{getattr(error, 'output', '')}"
    return bool(re.search("No space left on device|quota exceeded", text))


def fullest(*paths: Path) -> Path:
    """Return the path on whose disk the least is free. It need not exist."""

    def free(path: Path) -> int:
        return shutil.disk_usage(next(filter(Path.exists, (path, *path.absolute().parents)))).free

    return min(paths, key=free)
