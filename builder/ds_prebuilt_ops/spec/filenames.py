"""The file name and tags of a binary wheel."""

from __future__ import annotations

from .fit import Target
from .names import BINARY, BinaryVersion


def platform_tag(glibc: str, arch: str) -> str:
    return f"manylinux_{glibc.replace('.', '_')}_{arch}"


def wheel_tag(target: Target) -> str:
    python = "cp" + target.python.replace(".", "")
    return f"{python}-{python}-{platform_tag(target.glibc, target.arch)}"


def wheel_name(version: BinaryVersion, target: Target) -> str:
    return f"{BINARY.replace('-', '_')}-{version}-{wheel_tag(target)}.whl"
