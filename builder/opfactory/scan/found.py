"""A stack as a file gives it, the reasons for giving none, and the reading of a file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Wanted:
    """What a project allows, as ranges. That is all that matters to the portable wheel."""

    deepspeed: str
    torch: str = ""
    python: str = ""
    torch_source: str = ""
    """Any text that may name torch's flavour: a version, a file name, or indexes."""


class UnclearError(Exception):
    """Its text is the reason why there is no exact cell, and what to do."""

    wanted: Wanted | None = None

    def about(self, part: str) -> UnclearError:
        """Return the same error, for one part of a file."""
        error = type(self)(f"{part}, {self}")
        error.wanted = self.wanted
        return error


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


@contextlib.contextmanager
def knowing(wanted: Wanted | None) -> Iterator[None]:
    """An UnclearError within this still tells that much."""
    try:
        yield
    except UnclearError as error:
        error.wanted = error.wanted or wanted
        raise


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
