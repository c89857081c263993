"""Runs a portable wheel through each release's builders, and on the oldest and newest torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from ..backends.engine import Image
from ..cache import digest
from ..ds_prebuilt_ops.spec.environment import read_torch
from ..job import Job
from ..provision import pinned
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
    # The newest release always runs. What it shows of this machine is part of the others' keys.
    newest = stacks[-1]
    job.progress(f"with DeepSpeed {newest.source.version}:")
    every = execution.on_this_cpu(job, wheel, newest, image)
    wheel.reject(_problems(wheel, newest.source.version, every))
    here = [execution.all_that_runs(wheel, with_sources=True), sorted(map(astuple, every))]
    for stack in stacks[:-1]:
        release = stack.source.version
        facts: list[object] = [here, stack.identity, stack.source.sha256]
        found = _once(job, wheel, stack, f"with DeepSpeed {release}", facts)
        wheel.reject(_problems(wheel, release, found))
        every += found
    for python in pythons:
        site = next(python.resolve().parents[1].glob("lib/python*/site-packages"))
        stack = replace(newest, python=python, paths=[site])
        version = python.resolve().name.removeprefix("python")
        where = f"with Python {version} and torch {read_torch(site / 'torch').version}"
        facts = [here, pinned.pins_in(python.parents[1])]
        found = _once(job, wheel, stack, where, facts, "--best-only")
        wheel.reject(f"{where}, {problem}" for problem in stage.failures(found))
    emulated = execution.on_older_cpus(job, wheel, newest, every)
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


def _once(
    job: Job, wheel: OpenWheel, stack: Stack, where: str, facts: object, *options: str
) -> list[Outcome]:
    """A revision that adds a release, and no version of an op, need not run the others again."""

    def run() -> list[Outcome]:
        job.progress(f"{where}:")
        return execution.on_this_cpu(job, wheel, stack, None, *options)

    return execution.remembered(job, digest(facts), run, f"these ops have passed {where} before")


def _problems(wheel: OpenWheel, release: str, outcomes: list[Outcome]) -> Iterator[str]:
    yield from (f"with DeepSpeed {release}, {problem}" for problem in stage.failures(outcomes))
    chosen = {outcome.file for outcome in outcomes}
    for op in wheel.manifest.ops:
        if release in op.releases and not chosen.issuperset(op.files.values()):
            yield f"with DeepSpeed {release}, the loader does not take {op.builder}"
