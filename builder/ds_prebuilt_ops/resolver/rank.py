"""Chooses the binary wheel that fits an environment, or explains why none does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..errors import PrebuiltOpsError
from ..spec import advice
from ..spec.environment import Environment
from ..spec.fit import Difference, Target, differences
from ..spec.manifest import version_of
from ..spec.names import BinaryVersion, numbers

_NEAREST = 3


class NoFitError(PrebuiltOpsError):
    """No wheel on the index fits."""


@dataclass(frozen=True)
class Candidate:
    """A binary wheel on an index."""

    cell: Target
    """Its target. The name is that of the stored key."""
    revision: int

    @property
    def target(self) -> Target:
        return self.cell

    @property
    def version(self) -> BinaryVersion:
        return version_of(self.target, self.revision)

    @property
    def pin(self) -> str:
        return f"{self.target.distribution}=={self.version}"

    def __str__(self) -> str:
        target = self.target
        return f"the {target.kind} wheel {self.version} (Python {target.python}, {target.arch})"


def preference(candidate: Candidate) -> tuple[object, ...]:
    """Sort the newest stack last; within it an exact build, then the newest revision."""
    target = candidate.target
    exact = (target.torch_fingerprint is not None, not target.deepspeed_is_release)
    return (
        numbers(target.deepspeed),
        numbers(target.torch),
        numbers(target.cuda),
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
    target = candidate.target
    found = differences(target, environment)
    # No installer can fetch a fork or a private build, so it has to be there already.
    if environment.deepspeed is None and not target.deepspeed_is_release:
        found.append(Difference("DeepSpeed", "a fork", "not installed"))
    if environment.torch is None and target.torch_fingerprint:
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
    return explain_misses([(one, misfit(one, environment)) for one in ranked], environment)


def explain_misses(
    misses: list[tuple[Candidate, list[Difference]]], environment: Environment
) -> str:
    misses = sorted(misses, key=lambda miss: len(miss[1]))
    lines = [f"No prebuilt wheel fits {describe(environment)}. Nothing was changed."]
    lines.append("The nearest wheels:" if misses else "The index offers no binary wheel.")
    for candidate, found in misses[:_NEAREST]:
        lines += [f"  {candidate}", *(f"    - {difference}" for difference in found)]
    # The matrix would build against the same release again, and not against this torch.
    is_rebuild = any(one.what == "torch's commit" for _, found in misses for one in found)
    return "\n".join([*lines, advice.for_no_wheel(environment, matrix_could_fit=not is_rebuild)])
