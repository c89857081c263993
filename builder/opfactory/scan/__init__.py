"""Finds the stacks that a team uses. It imports and runs nothing that it finds."""

from .search import matrix_text, portable_entry, survey

__all__ = ["matrix_text", "portable_entry", "survey"]
