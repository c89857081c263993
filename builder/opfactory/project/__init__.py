"""Turns a part of a cell into a PEP 517 project whose one ninja graph compiles all of its ops."""

from .writer import FRONT_FILES, KEYS, Project, op_keys, write

__all__ = ["FRONT_FILES", "KEYS", "Project", "op_keys", "write"]
