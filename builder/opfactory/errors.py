"""Errors that a user can act on. Each message names the cause and the fix."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_MOST_CHOICES = 40


class FactoryError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(FactoryError):
    """A file, flag or variable is wrong."""

    exit_status = 2


class NoNetworkError(FactoryError):
    """A download found no server to talk to."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the valid word nearest to ``word``, or else all of them."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0.55)
    if nearest:
        return f"Did you mean {by_lowercase[nearest[0]]!r}?"
    listed = ", ".join(list(by_lowercase.values())[:_MOST_CHOICES])
    return f"Use one of: {listed}{', ...' if len(by_lowercase) > _MOST_CHOICES else '.'}"
