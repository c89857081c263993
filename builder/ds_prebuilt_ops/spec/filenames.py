"""The file name and tags of a binary wheel."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .fit import Target
from .manifest import Manifest, version_of
from .names import PORTABLE_PYTHON, SUPPLEMENT_PACKAGE


def platform_tag(glibc: str, arch: str) -> str:
    return f"manylinux_{glibc.replace('.', '_')}_{arch}"


def python_tags(target: Target) -> str:
    if target.is_portable:
        return f"cp{PORTABLE_PYTHON.replace('.', '')}-abi3"
    python = "cp" + target.python.replace(".", "")
    return f"{python}-{python}"


def wheel_tag(target: Target) -> str:
    return f"{python_tags(target)}-{platform_tag(target.glibc, target.arch)}"


def wheel_name(target: Target, revision: int) -> str:
    return f"{target.package}-{version_of(target, revision)}-{wheel_tag(target)}.whl"


def supplement_names(target: Target, versions: Sequence[str]) -> list[str]:
    return [
        f"{SUPPLEMENT_PACKAGE}_{number}-{version}-{wheel_tag(target)}.whl"
        for number, version in enumerate(versions, 1)
    ]


def supplements_beside(wheel: Path, manifest: Manifest) -> list[Path]:
    """Wherever a wheel's file is, those of its supplements are in the same folder."""
    return list(map(wheel.with_name, supplement_names(manifest.target, manifest.supplements)))
