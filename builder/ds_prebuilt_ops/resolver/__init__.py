"""Chooses the binary wheel for an environment from an index, and installs it."""

from .rank import Candidate, NoFitError, describe, explain_no_fit, fitting, misfit, preference

__all__ = [
    "Candidate",
    "NoFitError",
    "describe",
    "explain_no_fit",
    "fitting",
    "misfit",
    "preference",
]
