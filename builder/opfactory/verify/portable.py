"""Runs a portable wheel through each release's builders, and on the oldest and newest torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..backends.engine import Image
from ..ds_prebuilt_ops.spec.environment import read_torch
from ..job import Job
from ..provision.stack import Stack
from ..verified import Verified
from . import execution, stage
from .execution import Outcome
from .wheel import OpenWheel


def verify(
    job: Job,
    wheel: OpenWheel,
    stacks: Sequence[Stack],
    pythons: Sequence[Path],
    image: Image | None = None,
) -> list[Verified]:
    """``stacks`` has one for each release. Each of ``pythons`` has a torch, and no DeepSpeed."""
    # torch's libraries do not count as available: the wheel may need none of them.
    stage.check_files(job, wheel, from_torch=())
    native = {}
    for stack in stacks:
        release = stack.source.version
        job.progress(f"with DeepSpeed {release}:")
        native[release] = execution.on_this_cpu(
            job, wheel, stack, image if stack is stacks[-1] else None
        )
        wheel.reject(
            f"with DeepSpeed {release}, {problem}"
            for problem in _problems(wheel, release, native[release])
        )
    for python in pythons:
        site = next(python.resolve().parents[1].glob("lib/python*/site-packages"))
        stack = replace(stacks[-1], python=python, paths=[site])
        version = python.resolve().name.removeprefix("python")
        where = f"with Python {version} and torch {read_torch(site / 'torch').version}"
        job.progress(f"{where}:")
        found = execution.on_this_cpu(job, wheel, stack, None, "--best-only")
        wheel.reject(f"{where}, {problem}" for problem in stage.failures(found))
    every = [outcome for found in native.values() for outcome in found]
    emulated = execution.on_older_cpus(job, wheel, stacks[-1], every)
    wheel.reject(stage.failures(emulated))

    # A check counts for an op only if each of its versions passed it.
    passed: dict[tuple[str, tuple[str, ...], str], list[str]] = {}
    for op in wheel.manifest.ops:
        for name, path in op.files.items():
            own = [outcome for outcome in (*every, *emulated) if outcome.file == path]
            checks = stage.checks(own, op.builder, name)
            key = (op.name, tuple(op.accelerators), name)
            passed[key] = [check for check in passed.get(key, checks) if check in checks]
    return [Verified(op, list(of), name, checks) for (op, of, name), checks in passed.items()]


def _problems(wheel: OpenWheel, release: str, outcomes: list[Outcome]) -> Iterator[str]:
    yield from stage.failures(outcomes)
    chosen = {outcome.file for outcome in outcomes}
    for op in wheel.manifest.ops:
        if release in op.releases and not chosen.issuperset(op.files.values()):
            yield f"the loader does not take {op.builder} for this release's"
