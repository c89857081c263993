"""Runs the checks in order of cost, and sums up what was checked."""

from __future__ import annotations

from ..backends.engine import Image
from ..job import Job
from ..provision.stack import Stack
from ..verified import Verified
from . import contents, device_code, execution, linkage
from .execution import Outcome
from .wheel import OpenWheel


def verify(job: Job, wheel: OpenWheel, stack: Stack, image: Image | None = None) -> list[Verified]:
    """Raises VerificationError with every problem that the first failing step finds."""
    job.progress("checking the wheel's files")
    wheel.reject(contents.problems(wheel))
    wheel.reject(
        [
            *linkage.problems(wheel, stack.libraries, job.cache.root),
            *device_code.problems(job, wheel),
        ]
    )
    outcomes = execution.run(job, wheel, stack, image)
    wheel.reject(_failure(outcome) for outcome in outcomes if outcome.status == "failed")
    return [
        Verified(op.name, op.accelerators, name, _checks(outcomes, op.builder, name))
        for op in wheel.manifest.ops
        for name in op.files
    ]


def _failure(outcome: Outcome) -> str:
    where = [word for word in (outcome.instruction_set, outcome.device) if word]
    if outcome.emulated:
        where.append("under qemu")
    return f"{outcome.op} ({', '.join(where)}): {outcome.detail}"


def _checks(outcomes: list[Outcome], builder: str, instruction_set: str) -> list[str]:
    checks = ["linked"]
    for outcome in outcomes:
        if (outcome.builder, outcome.instruction_set) != (builder, instruction_set):
            continue
        if outcome.status in ("loaded", "ran"):
            checks.append("loaded")
        if outcome.status == "ran":
            checks.append(
                "run under emulation" if outcome.emulated else f"run on a {outcome.device.upper()}"
            )
    return list(dict.fromkeys(checks))
