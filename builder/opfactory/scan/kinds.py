"""Tells the files that declare dependencies from all others, and picks the reader of each."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from . import conda, locks, pipenv, pixi, pyproject, requirements
from .found import NotPinnedError, Result

Reader = Callable[[Path], list[Result]]

_READERS: dict[str, Reader] = {
    r"(uv|poetry|pdm(\..+)?)\.lock|pylock(\.[^.]+)?\.toml": locks.read,
    r"pipfile\.lock": pipenv.read,
    r"pixi\.lock": pixi.read,
    r"pyproject\.toml": pyproject.read,
    r"environment\.ya?ml": conda.read,
    r".*requirements.*\.(txt|in|lock)": requirements.read,
}
_REQUIREMENTS_SUFFIXES = (".txt", ".in", ".lock")

_INSTALL = rb"(pip|conda|mamba|uv|poetry|pdm|pixi)\S* +(-\S+ +)*(install|add) (\\\r?\n|.)*deepspeed"
_NOT_READ = {
    # These hold little but dependencies, so the name is enough.
    r"setup\.(py|cfg)|pipfile|(pixi|hatch|tox)\.toml|tox\.ini|noxfile\.py": rb"deepspeed",
    r"(meta|recipe|spack|.*conda-lock)\.ya?ml|.*\.(lock|def|nix|eb)": rb"deepspeed",
    r"(.*\.)?(docker|container)file([._-].*)?": rb"deepspeed",
    # These mostly hold other things.
    r".*\.(txt|in|pip)": rb"^[^\w#\n]*deepspeed(\[.*\])? *([=<>~!@;]|\r?$)|/deepspeed-\d",
    r".*\.(ya?ml|toml|cfg|ini)": rb"\bdeepspeed(\[.*\])? *([=<>~]=|[=<>]\d|@ )|" + _INSTALL,
    r".*\.py": rb"^# /// script\s*\n(#.*\n)*?#.*deepspeed",
    r".*\.(sh|bash|sbatch|slurm|ipynb)|makefile": _INSTALL,
}
_BYTES_SEARCHED = 4 << 20

# A file that leaves versions open, and the files beside it that pin them.
_LOCKS = {
    "pyproject.toml": r".*\.lock|pylock.*\.toml|requirements.*\.txt",
    "Pipfile": r"Pipfile\.lock",
    "pixi.toml": r"pixi\.lock",
}


def reader_of(path: Path, is_among_requirements: bool) -> Reader | None:
    name = path.name.lower()
    for pattern, reader in _READERS.items():
        if re.fullmatch(pattern, name):
            return reader
    if is_among_requirements and name.endswith(_REQUIREMENTS_SUFFIXES):
        return requirements.read
    signs = [sign for pattern, sign in _NOT_READ.items() if re.fullmatch(pattern, name)]
    if not signs or not path.is_file():
        return None
    with path.open("rb") as file:
        # The signs are ASCII, and UTF-16 only puts zeros among that.
        data = file.read(_BYTES_SEARCHED).replace(b"\0", b"").lower()
    # conda's file can have any name.
    is_conda = name.endswith((".yml", ".yaml")) and re.search(rb"(?m)^\W{0,3}dependencies:", data)
    if is_conda and re.search(rb"deepspeed|- +pip *:", data):
        return conda.read
    if b"deepspeed" in data and any(re.search(sign, data, re.MULTILINE) for sign in signs):
        return _not_read
    return None


def is_lock_of(lock: Path, path: Path) -> bool:
    if path.name.endswith(".in"):
        return lock != path and lock.with_suffix(".in") == path
    if path.name in _LOCKS and lock.parent == path.parent:
        return re.fullmatch(_LOCKS[path.name], lock.name) is not None
    if (lock.name, path.name) == ("uv.lock", "pyproject.toml") and lock.parent in path.parents:
        return locks.has_member(lock, path.parent)
    return False


def _not_read(path: Path) -> list[Result]:
    raise NotPinnedError(
        "it names DeepSpeed, but this kind of file is not read. "
        "Scan a lock, a requirements file or the environment that it makes"
    )
