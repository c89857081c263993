"""Reads the data in the repository's recipes/ folder, and the user's additions to it."""

from .files import FILES, load
from .tables import ACCELERATORS, Fix, InstructionSet, Machine, Recipes, matches

__all__ = [
    "ACCELERATORS",
    "FILES",
    "Fix",
    "InstructionSet",
    "Machine",
    "Recipes",
    "load",
    "matches",
]
