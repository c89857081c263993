"""Reads the stack that a requirements file pins."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from ..ds_prebuilt_ops.spec.urls import redact
from .found import Found, UnclearError, applies, python_beside, text_of, with_flavour

_INCLUDE = re.compile(r"(?:-([rc])|--(r)equirement|--(c)onstraint)[ =]*(.+)")
_FORK = re.compile(
    r"(?i)(-e|--editable|git\+|https?:|\.).*[/=]deepspeed(\.git|-\d.*)?/?($|[@#&\[])"
)
_OURS = re.compile(r"(?i)(torch|deepspeed)(?![\w.-])")


def read(path: Path) -> list[Found]:
    lines = list(_lines(path, set()))
    wanted = [line for line, is_constraint in lines if not is_constraint]
    if any(map(_FORK.match, wanted)):
        raise UnclearError("its DeepSpeed is a fork. Add it to the matrix with `git` or `path`")
    if not any(line.lower().startswith("deepspeed") and _OURS.match(line) for line in wanted):
        return []
    python = python_beside(path)
    if python is None:
        raise UnclearError("it does not tell the Python. Put a .python-version file beside it")
    named = [_requirement(line) for line, _ in lines if _OURS.match(line)]
    named = [one for one in named if applies(one.marker and str(one.marker), python)]
    indexes = [line for line, _ in lines if line.startswith("-")]
    return [Found(_pin("deepspeed", named), python, with_flavour(_pin("torch", named), indexes))]


def _lines(path: Path, seen: set[Path], is_constraint: bool = False) -> Iterator[tuple[str, bool]]:
    """Yield each line of a file and of those that it includes, and whether it only constrains."""
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    for raw in re.sub(r"\\\r?\n", " ", text_of(path)).splitlines():
        line = re.split(r"(?:^|\s)(?:#|--hash\b)", raw, maxsplit=1)[0].strip()
        if included := _INCLUDE.fullmatch(line):
            if "://" in included[4]:
                raise UnclearError(f"it includes {redact(included[4])}, and scan uses no network")
            only_constrains = is_constraint or "c" in included.groups()[:3]
            yield from _lines(path.parent / included[4].strip("'\""), seen, only_constrains)
        elif line:
            yield line, is_constraint


def _requirement(line: str) -> Requirement:
    try:
        return Requirement(re.split(r"\s--", line, maxsplit=1)[0])
    except InvalidRequirement:
        raise UnclearError(f"its line for {line.split()[0][:40]!r} is not a requirement") from None


def _pin(name: str, requirements: list[Requirement]) -> str:
    versions = set()
    for requirement in (one for one in requirements if one.name.lower() == name):
        filename = unquote(urlsplit(requirement.url or "").path.rpartition("/")[2])
        if name == "torch" and filename.endswith(".whl"):
            versions.add(str(parse_wheel_filename(filename)[1]))
        elif requirement.url:
            raise UnclearError(f"its {name} comes from a URL, and may be no release")
        exact = (one.version for one in requirement.specifier if one.operator in ("==", "==="))
        versions.update(version for version in exact if "*" not in version)
    if len(versions) != 1:
        raise UnclearError(f"it does not pin one version of {name}. Pin it with ==, or scan a lock")
    return versions.pop()
