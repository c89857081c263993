"""Walks folders for environments and pinning files, and makes a matrix of what they hold."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from .. import matrix
from ..cell import AXES, PYPI, Release
from ..ds_prebuilt_ops.spec.names import numbers
from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import InputError
from ..matrix import spelling
from ..matrix.reader import DEFAULTS
from ..recipes import Recipes
from ..recipes.yamlfile import Place
from . import environments, locks, requirements
from .found import Found, UnclearError

Stacks = dict[tuple[str, ...], list[Path]]
"""The five values of each stack, and where it was found."""

_Reader = Callable[[Path], list[Found]]
_LOCK = re.compile(r"uv\.lock|poetry\.lock|pylock(\.[^.]+)?\.toml")
_PASSED_OVER = {".git", "node_modules", "__pycache__", "site-packages"}


def scan(paths: Sequence[Path], recipes: Recipes) -> tuple[Stacks, list[str]]:
    """Also return, for each place that gives no stack, its path and the reason."""
    stacks: Stacks = {}
    unclear: list[str] = []
    for path, reader in dict(place for root in paths for place in _places(root, unclear)).items():
        try:
            found = reader(path)
            if not found and path in paths:
                raise UnclearError("it has no DeepSpeed")
        except (UnclearError, OSError) as error:
            found = []
            unclear.append(f"{path}: {error}.")
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            found = []
            unclear.append(f"{path}: it is damaged ({type(error).__name__}: {error}).")
        for stack in found:
            try:
                stacks.setdefault(_axes(stack, path, recipes), []).append(path)
            except (ValueError, InputError) as error:
                unclear.append(f"{path}: {error}")
    ordered = sorted(stacks, key=lambda axes: ([numbers(value) for value in axes], axes))
    return {axes: stacks[axes] for axes in ordered}, list(map(redact, unclear))


def matrix_text(stacks: Stacks) -> str:
    lines = ["include:"]
    for axes, paths in stacks.items():
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        values = ", ".join(f"{axis}: {value}" for axis, value in zip(AXES, axes, strict=True))
        lines += [f"  # {json.dumps(str(paths[0]))}{more}", f"  - {{{values}}}"]
    return "\n".join(lines)


def _places(root: Path, unclear: list[str]) -> Iterator[tuple[Path, _Reader]]:
    if not root.exists():
        raise InputError(f"{root} does not exist. Name a folder, an environment or a file.")
    if not root.is_dir():
        if root.suffix.lower() not in (".txt", ".in", ".lock") and not _LOCK.fullmatch(root.name):
            raise InputError(
                f"{root} is not a requirements file, uv.lock, poetry.lock or pylock.toml. "
                "Name one of those, or its folder."
            )
        yield root, locks.read if _LOCK.fullmatch(root.name) else requirements.read

    def on_error(error: OSError) -> None:
        if root.is_dir():
            unclear.append(f"{error.filename}: {error.strerror}.")

    for name, folders, files in os.walk(root, onerror=on_error):
        folder = Path(name)
        folders[:] = sorted(set(folders) - _PASSED_OVER)
        if environments.is_environment(folder):
            # conda's base holds its other environments.
            folders[:] = [one for one in folders if one == "envs"]
            if folder != root or not folders or any(folder.glob("lib/*/site-packages/deepspeed")):
                yield folder, environments.read
            continue
        for link in (folder / one for one in folders if (folder / one).is_symlink()):
            if environments.is_environment(link):
                yield link, environments.read
        for file in sorted(files):
            if _LOCK.fullmatch(file):
                yield folder / file, locks.read
            elif re.search(r"(?i)requirements.*\.txt$", f"{folder.name}/{file}"):
                yield folder / file, requirements.read


def _axes(found: Found, path: Path, recipes: Recipes) -> tuple[str, ...]:
    """Put the stack through the matrix's own rules, so that what is printed can be planned."""

    def in_full(version: str) -> str:
        """To an installer, ==2.9 is 2.9.0."""
        public, plus, local = version.partition("+")
        return public + ".0" * (3 - len(Version(public).release)) + plus + local

    torch = spelling.torch(in_full(found.torch), recipes)
    axes: dict[str, list[object]] = {
        "deepspeed": [Release(str(spelling.deepspeed(in_full(found.deepspeed), recipes)))],
        "python": [spelling.python(found.python, recipes)],
        "torch": [torch],
        "cuda": [torch[1] or PYPI],
        "arch": [found.arch],
    }
    plan = matrix.expand(matrix.Matrix(Place(str(path)), axes, DEFAULTS, [], []), recipes)
    if not plan.cells:
        raise ValueError(f"{plan.notes[0].text.removeprefix('dropped: ')}.")
    return tuple(plan.cells[0].axes.values())
