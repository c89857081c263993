"""A stack as a file gives it, the reasons for giving none, and the reading of a file."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

_MOST_BYTES = 64 << 20


class UnclearError(Exception):
    """Its text is the reason, and what to do."""


class NotPinnedError(UnclearError):
    """The file leaves a choice open. Its lock, or a file that includes it, may make that choice."""


class NotUnderstoodError(UnclearError):
    """The file shows no sign of DeepSpeed, so this matters only to a user who named the file."""


@dataclass(frozen=True)
class Found:
    deepspeed: str
    python: str
    torch: str
    """With its flavour after a +, if the file gives one."""
    arch: str
    indexes: tuple[str, ...] = ()
    """Those that may supply torch. With none, it is PyPI's."""
    torch_wheel: str = ""
    """The path or URL of torch's wheel, if it comes from no index."""
    included: frozenset[Path] = frozenset()
    """The other files that were read for it, by their real paths."""


Result = Found | UnclearError
"""One file can hold several stacks, and one that is unclear must not hide the others."""


def text_of(path: Path) -> str:
    if not path.is_file():
        raise UnclearError(f"{path} is not a file. Check the name, and any link on the way to it")
    if path.stat().st_size > _MOST_BYTES:
        raise UnclearError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB")
    decoded = charset_normalizer.from_path(path).best()
    if decoded is None:
        raise UnclearError(f"{path} is not text. Save it as UTF-8")
    return str(decoded)


def bad_syntax(text: str, reason: str) -> UnclearError:
    kind = UnclearError if "deepspeed" in text.lower() else NotUnderstoodError
    return kind(f"{reason}. Correct the file")


def real(path: Path) -> Path:
    """Path.resolve raises RuntimeError for a link loop, before Python 3.13."""
    return Path(os.path.realpath(path))
