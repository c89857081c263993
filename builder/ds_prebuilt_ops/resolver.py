"""Chooses the binary wheel that fits an environment, or explains why none does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import advice
from .environment import Environment
from .errors import PrebuiltOpsError
from .fit import Difference, Target, differences
from .manifest import version_of
from .names import BINARY, BinaryVersion, numbers

_NEAREST = 3


class NoFitError(PrebuiltOpsError):
    """No wheel on the index fits."""


@dataclass(frozen=True)
class Candidate:
    """A binary wheel on an index."""

    cell: Target
    revision: int

    @property
    def version(self) -> BinaryVersion:
        return version_of(self.cell, self.revision)

    @property
    def pin(self) -> str:
        return f"{BINARY}=={self.version}"

    def __str__(self) -> str:
        return f"{self.version} (Python {self.cell.python}, {self.cell.arch})"


def preference(candidate: Candidate) -> tuple[object, ...]:
    """Sort the newest stack last; within it an exact build, then the newest revision."""
    cell = candidate.cell
    exact = (cell.torch_fingerprint is not None, not cell.deepspeed_is_release)
    return (
        numbers(cell.deepspeed),
        numbers(cell.torch),
        numbers(cell.cuda),
        exact,
        candidate.revision,
    )


def fitting(candidates: Sequence[Candidate], environment: Environment) -> list[Candidate]:
    """Return the wheels that fit, the best first. Raises NoFitError rather than return none."""
    found = [candidate for candidate in candidates if not misfit(candidate, environment)]
    if not found:
        raise NoFitError(explain_no_fit(candidates, environment))
    return sorted(found, key=preference, reverse=True)


def misfit(candidate: Candidate, environment: Environment) -> list[Difference]:
    cell = candidate.cell
    found = differences(cell, environment)
    # No installer can fetch a fork or a private build, so it has to be there already.
    if environment.deepspeed is None and not cell.deepspeed_is_release:
        found.append(Difference("DeepSpeed", "a fork", "not installed"))
    if environment.torch is None and cell.torch_fingerprint:
        found.append(Difference("torch", "a private build", "not installed"))
    return found


def describe(environment: Environment) -> str:
    torch, deepspeed = environment.torch, environment.deepspeed
    return ", ".join(
        [
            f"DeepSpeed {deepspeed.version}" if deepspeed else "no DeepSpeed",
            f"torch {torch.version}" if torch else "no torch",
            f"Python {environment.python}",
            f"{environment.system} {environment.machine}",
        ]
    )


def explain_no_fit(candidates: Iterable[Candidate], environment: Environment) -> str:
    ranked = sorted(candidates, key=preference, reverse=True)
    misses = [(candidate, misfit(candidate, environment)) for candidate in ranked]
    misses.sort(key=lambda miss: len(miss[1]))
    lines = [f"No prebuilt wheel fits {describe(environment)}. Nothing was changed."]
    lines.append("The nearest wheels:" if misses else "The index offers no binary wheel.")
    for candidate, found in misses[:_NEAREST]:
        lines += [f"  {candidate}", *(f"    - {difference}" for difference in found)]
    # The matrix would build against the same release again, and not against this torch.
    is_rebuild = any(one.what == "torch's commit" for _, found in misses for one in found)
    return "\n".join([*lines, advice.for_no_wheel(environment, matrix_could_fit=not is_rebuild)])
