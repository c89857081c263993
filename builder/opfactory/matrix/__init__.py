"""From a matrix file to cells."""

from .estimate import estimate
from .exact import check_named_ops, lone_cell, settle
from .expand import Plan, expand
from .portable import lone_cell as lone_portable_cell
from .portable import ops_of as portable_ops_of
from .reader import Matrix, read, read_ranges
from .sample import sample
from .selection import select, select_rows
from .template import starter

__all__ = [
    "Matrix",
    "Plan",
    "check_named_ops",
    "estimate",
    "expand",
    "lone_cell",
    "lone_portable_cell",
    "portable_ops_of",
    "read",
    "read_ranges",
    "sample",
    "select",
    "select_rows",
    "settle",
    "starter",
]
