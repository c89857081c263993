"""Tells the files that declare dependencies from all others, and picks the reader of each."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from ..system.text import decode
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

_INSTALL = r"(pip|conda|mamba|uv|poetry|pdm|pixi)\S* +(-\S+ +)*(install|add) (\\\r?\n|.)*deepspeed"
_NOT_READ = {
    # These hold little but dependencies, so the name is enough.
    r"setup\.(py|cfg)|pipfile|(pixi|hatch|tox)\.toml|tox\.ini|noxfile\.py": r"deepspeed",
    r"(meta|recipe|spack|.*conda-lock)\.ya?ml|.*\.(lock|def|nix|eb)": r"deepspeed",
    r"(.*\.)?(docker|container)file([._-].*)?": r"deepspeed",
    # These mostly hold other things.
    r".*\.(txt|in|pip)": r"^[^\w#\n]*deepspeed(\[.*\])? *([=<>~!@;]|\r?$)|/deepspeed-\d",
    r".*\.(ya?ml|toml|cfg|ini)": r"\bdeepspeed(\[.*\])? *([=<>~]=|[=<>]\d|@ )|" + _INSTALL,
    r".*\.py": r"^# /// script\s*\n(#.*\n)*?#.*deepspeed",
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
        text = decode(file.read(_BYTES_SEARCHED)).lower()
    # conda's file can have any name.
    is_conda = name.endswith((".yml", ".yaml")) and re.search(r"(?m)^dependencies:", text)
    if is_conda and re.search(r"deepspeed|- +pip *:", text):
        return conda.read
    if "deepspeed" in text and any(re.search(sign, text, re.MULTILINE) for sign in signs):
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
