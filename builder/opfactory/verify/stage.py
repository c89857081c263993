"""Runs the checks in order of cost, and sums up what was checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..backends.engine import Image
from ..cache import digest
from ..job import Job
from ..provision import pip
from ..provision.environments import PythonEnvironment
from ..system.resources import parallel_compiles
from ..system.threads import map_in_parallel
from ..verified import Verified
from . import contents, device_code, execution, linkage
from .execution import CheckResult
from .wheel import OpenWheel


def verify(
    job: Job,
    wheel: OpenWheel,
    environments: Sequence[PythonEnvironment],
    may_link_torch: bool,
    image: Image | None = None,
) -> list[Verified]:
    """Raises VerificationError with every problem that the first failing step finds."""
    first, *others = environments
    job.progress("checking the wheel's files")
    wheel.reject(contents.problems(wheel))
    of_linkage = linkage.problems(wheel, first.libraries if may_link_torch else (), job.cache.root)
    wheel.reject([*of_linkage, *device_code.problems(job, wheel)])

    def run(
        environment: PythonEnvironment, image: Image | None, unpacked: Path | None = None
    ) -> list[CheckResult]:
        named = replace(job, progress=lambda text: job.progress(f"{text} (with {environment})"))
        found = execution.on_this_cpu(named if others else job, wheel, environment, image, unpacked)
        where = f"with {environment}, " if others else ""
        problems = _problems(wheel, environment, found)
        wheel.reject((where + problem for problem in problems), _broken(found))
        return found

    # The first always runs. What it shows of this machine is part of the others' keys.
    results = run(first, image)
    here = sorted({(one.op, one.instruction_set, one.status) for one in results})

    def key_of(environment: PythonEnvironment) -> str:
        source = environment.source
        code = execution.all_that_runs(wheel, environment.release, with_sources=True)
        return digest([here, code, environment.identity, source and source.sha256])

    def run_once(unpacked: Path, other: PythonEnvironment) -> list[CheckResult]:
        note = f"these ops have passed with {other} before"
        found = execution.remembered(job, key_of(other), partial(run, other, None, unpacked), note)
        return found if other.source else []

    if others and first.identity:  # The next revision may have a newer release before it.
        execution.remember(job, key_of(first), results)
    with job.cache.scratch() as unpacked:
        pip.unpack(wheel.paths if others else [], unpacked)
        for found in map_in_parallel(partial(run_once, unpacked), others, parallel_compiles()):
            results += found
    emulated = execution.on_older_cpus(job, wheel, first, results)
    wheel.reject(failures(emulated), _broken(emulated))
    return _summary(wheel, [*results, *emulated])


def _broken(results: list[CheckResult]) -> dict[str, str]:
    return {one.file: one.detail for one in results if one.status == "failed" and one.file}


def failures(results: list[CheckResult]) -> list[str]:
    return [_failure(result) for result in results if result.status == "failed"]


def _failure(result: CheckResult) -> str:
    where = [word for word in (result.instruction_set, result.device) if word]
    if result.emulated:
        where.append("under qemu")
    return f"{result.op} ({', '.join(where)}): {result.detail}"


def _problems(
    wheel: OpenWheel, environment: PythonEnvironment, results: list[CheckResult]
) -> Iterator[str]:
    yield from failures(results)
    chosen = {result.file for result in results}
    for op in wheel.manifest.ops:
        if environment.release in op.releases and not chosen.issuperset(op.files.values()):
            yield f"the loader does not take {op.builder}"


def _summary(wheel: OpenWheel, results: list[CheckResult]) -> list[Verified]:
    """A check counts for an op only if each of its versions passed it."""
    passed: dict[tuple[str, tuple[str, ...], str], list[str]] = {}
    for op in wheel.manifest.ops:
        for name, path in op.files.items():
            own = (one for one in results if (one.builder, one.file) == (op.builder, path))
            checks = dict.fromkeys(["linked", *(check for one in own for check in _checks(one))])
            key = (op.name, tuple(op.accelerators), name)
            passed[key] = [check for check in passed.get(key, checks) if check in checks]
    return [Verified(op, list(of), name, checks) for (op, of, name), checks in passed.items()]


def _checks(result: CheckResult) -> Iterator[str]:
    if result.status in ("loaded", "ran"):
        yield "loaded"
    if result.status == "ran":
        yield "run under emulation" if result.emulated else f"run on a {result.device.upper()}"
