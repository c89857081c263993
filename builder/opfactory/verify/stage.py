"""Runs the checks in order of cost, and sums up what was checked."""

from __future__ import annotations

from collections.abc import Collection

from ..backends.engine import Image
from ..job import Job
from ..provision.stack import Stack
from ..verified import Verified
from . import contents, device_code, execution, linkage
from .execution import Outcome
from .wheel import OpenWheel


def verify(job: Job, wheel: OpenWheel, stack: Stack, image: Image | None = None) -> list[Verified]:
    """Raises VerificationError with every problem that the first failing step finds."""
    check_files(job, wheel, stack.libraries)
    outcomes = execution.run(job, wheel, stack, image)
    wheel.reject(failures(outcomes))
    return [
        Verified(op.name, op.accelerators, name, checks(outcomes, op.builder, name))
        for op in wheel.manifest.ops
        for name in op.files
    ]


def check_files(job: Job, wheel: OpenWheel, from_torch: Collection[str]) -> None:
    job.progress("checking the wheel's files")
    wheel.reject(contents.problems(wheel))
    of_linkage = linkage.problems(wheel, from_torch, job.cache.root)
    wheel.reject([*of_linkage, *device_code.problems(job, wheel)])


def failures(outcomes: list[Outcome]) -> list[str]:
    return [_failure(outcome) for outcome in outcomes if outcome.status == "failed"]


def _failure(outcome: Outcome) -> str:
    where = [word for word in (outcome.instruction_set, outcome.device) if word]
    if outcome.emulated:
        where.append("under qemu")
    return f"{outcome.op} ({', '.join(where)}): {outcome.detail}"


def checks(outcomes: list[Outcome], builder: str, instruction_set: str) -> list[str]:
    passed = ["linked"]
    for outcome in outcomes:
        if (outcome.builder, outcome.instruction_set) != (builder, instruction_set):
            continue
        if outcome.status in ("loaded", "ran"):
            passed.append("loaded")
        if outcome.status == "ran":
            passed.append(
                "run under emulation" if outcome.emulated else f"run on a {outcome.device.upper()}"
            )
    return list(dict.fromkeys(passed))
