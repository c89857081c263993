"""A stack as a file gives it, and what every kind of file needs to tell one."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import charset_normalizer
from packaging.markers import Marker

from ..cell import host_arch

_MOST_BYTES = 64 << 20


class UnclearError(Exception):
    """Its text is the reason, and what to do."""


@dataclass(frozen=True)
class Found:
    deepspeed: str
    python: str
    torch: str
    """With its flavour after a +, unless it is PyPI's."""
    arch: str = field(default_factory=host_arch)


def text_of(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise UnclearError(f"{path} is not a file of at most {_MOST_BYTES >> 20} MiB")
    decoded = charset_normalizer.from_path(path).best()
    if decoded is None:
        raise UnclearError(f"{path} is not text")
    return str(decoded)


def python_beside(path: Path) -> str | None:
    """Read the nearest .python-version, as uv and pyenv do."""
    for file in (folder / ".python-version" for folder in path.resolve().parents):
        if file.is_file():
            first = next(iter(re.sub("#.*", "", text_of(file)).split()), "")
            version = re.fullmatch(r"(?:c?python[-@]?)?(3\.\d+)(\.\d+)?(-linux-.*)?", first)
            if version is None:
                raise UnclearError(f"{file} names {first!r}, which is no version of CPython")
            return version[1]
    return None


def applies(marker: object, python: str) -> bool:
    """Whether a marker can hold on Linux with this Python. Extras and groups count as chosen."""
    if not isinstance(marker, str) or not marker:
        return True
    chosen = (
        r"""extra *[=!]= *["'][^"']*["']|["'][^"']*["'] +(not +)?in +(extras|dependency_groups)"""
    )
    environment = {
        "python_version": python,
        "python_full_version": f"{python}.99",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "os_name": "posix",
        "platform_machine": host_arch(),
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
    }
    return Marker(re.sub(chosen, "os_name == 'posix'", marker)).evaluate(environment)


def with_flavour(torch: str, indexes: Iterable[str]) -> str:
    """A torch that comes from one of PyTorch's own indexes has that index's flavour."""
    flavours = {
        name for url in indexes for name in re.findall(r"/whl/(cpu|cu\d+|rocm[\d.]+|xpu)\b", url)
    }
    if "+" in torch or not flavours:
        return torch
    if len(flavours) > 1:
        raise UnclearError(f"it names several of PyTorch's indexes. Pin torch=={torch}+FLAVOUR")
    return f"{torch}+{flavours.pop()}"
