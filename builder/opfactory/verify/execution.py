"""Installs a wheel in a clean environment, and runs the loader's own selftest there."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..backends.engine import Image
from ..cell import host_arch
from ..job import Job
from ..provision.emulation import find_qemu
from ..provision.stack import Stack
from ..system.process import CommandError, bare_environment
from . import clean_room
from .wheel import OpenWheel

# So that verifying stays on the GPUs that the user was given.
_PASSED_ON = ("CUDA_VISIBLE_DEVICES",)


@dataclass(frozen=True)
class Outcome:
    """What selftest said of one file."""

    op: str
    builder: str
    instruction_set: str
    device: str
    status: str
    detail: str
    emulated: bool


def run(job: Job, wheel: OpenWheel, stack: Stack, image: Image | None) -> list[Outcome]:
    arch = wheel.manifest.target.arch
    is_foreign = arch != host_arch()
    with job.cache.scratch() as scratch:
        python = clean_room.make(job, stack, scratch, wheel.path)
        variables = bare_environment(scratch, python.parent) | stack.variables
        selftest = [str(python), "-m", "ds_prebuilt_ops", "selftest", "--json"]

        def here(command: list[str], **more: str) -> str:
            passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
            return job.log.run("selftest", command, env=variables | passed | more, cwd=scratch)

        job.progress("loading and running the ops, with no toolchain")
        outcomes = _outcomes(partial(here, selftest), emulated=is_foreign)
        if image and not is_foreign and not _any_failed(outcomes):
            job.progress(f"doing so again in {image.name}")
            outcomes += _outcomes(partial(image.run, job, selftest, scratch, variables), False)
        if _any_failed(outcomes):
            return outcomes

        qemu = find_qemu(arch)
        if qemu is None:
            job.progress(f"without qemu-{arch}, lower instruction sets ran only on this CPU")
            return outcomes
        sets = job.recipes.toolchain.machines[arch].instruction_sets
        models = {name: found.qemu for name, found in sets.items() if found.qemu}
        job.progress(f"running under qemu as {' and '.join(models.values())}")
        command = [*[qemu] * (not is_foreign), *selftest, "--best-only"]

        def emulate(name: str) -> list[Outcome]:
            found = _outcomes(partial(here, command, QEMU_CPU=models[name]), emulated=True)
            wheel.reject(_wrong_choices(wheel, found, name, models[name]))
            return found

        with ThreadPoolExecutor() as pool:
            return outcomes + [outcome for found in pool.map(emulate, models) for outcome in found]


def _any_failed(outcomes: list[Outcome]) -> bool:
    return any(outcome.status == "failed" for outcome in outcomes)


def _outcomes(selftest: Callable[[], str], emulated: bool) -> list[Outcome]:
    try:
        output = selftest()
    except CommandError as error:
        if "results" not in _report(error.output):
            raise
        output = error.output
    return [Outcome(**result, emulated=emulated) for result in _report(output)["results"]]


def _report(output: str) -> dict[str, Any]:
    lines = [line for line in output.splitlines() if line.startswith('{"ok": ')]
    return dict(json.loads(lines[-1])) if lines else {}


def _wrong_choices(wheel: OpenWheel, outcomes: list[Outcome], name: str, model: str) -> list[str]:
    """A CPU model with exactly one instruction set must get each op's file for that set."""
    chosen = {outcome.builder: outcome.instruction_set for outcome in outcomes}
    return [
        f"on a {model} CPU, {op.name} gets {chosen.get(op.builder, 'nothing')} rather than {name}"
        for op in wheel.manifest.ops
        if name in op.files and not op.gpu_arch and chosen.get(op.builder) != name
    ]
