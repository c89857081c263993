"""Installs a wheel in a clean environment, and runs the loader's own selftest there."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from .. import identity
from ..backends.engine import Image
from ..cache import digest, file_sha256
from ..cell import host_arch
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..job import Job
from ..provision.emulation import find_qemu
from ..provision.environments import PythonEnvironment
from ..system.process import CommandError, bare_environment
from . import clean_room, gpus
from .wheel import OpenWheel

_SELFTEST = ("-m", "ds_prebuilt_ops", "selftest", "--json")


@dataclass(frozen=True)
class CheckResult:
    """What selftest said of one file."""

    op: str
    builder: str
    instruction_set: str
    device: str
    status: str
    detail: str
    emulated: bool
    file: str = ""


def on_this_cpu(
    job: Job,
    wheel: OpenWheel,
    environment: PythonEnvironment,
    image: Image | None,
    unpacked: Path | None = None,
) -> list[CheckResult]:
    """Where there is no DeepSpeed, only the best file of each CPU op runs.

    ``unpacked`` is a folder with the wheel's files, which many environments can share.
    """
    is_foreign = wheel.manifest.target.arch != host_arch()
    with job.cache.scratch() as scratch:
        python = clean_room.make(
            job, environment, scratch, *([unpacked] if unpacked else wheel.paths)
        )
        variables = bare_environment(scratch, python.parent) | environment.variables
        passed = gpus.variables_for(wheel.manifest)
        command = [str(python), *_SELFTEST, *([] if environment.source else ["--best-only"])]
        job.progress("loading and running the ops, with no toolchain")
        here = partial(job.log.run, "selftest", command, env=variables | passed, cwd=scratch)
        results = _results(here, emulated=is_foreign)
        if image and not _any_failed(results):
            job.progress(f"doing so again in {image.name}")
            results += _results(partial(image.run, job, command, scratch, variables), False)
    return results


def where_installed(job: Job, python: Path, manifest: Manifest) -> list[CheckResult]:
    job.progress("running the installed ops")
    variables = {**os.environ, **gpus.variables_for(manifest)}
    with job.cache.scratch() as scratch:
        command = [str(python), *_SELFTEST]
        return _results(
            partial(job.log.run, "selftest", command, env=variables, cwd=scratch), False
        )


def on_older_cpus(
    job: Job, wheel: OpenWheel, environment: PythonEnvironment, native: list[CheckResult]
) -> list[CheckResult]:
    """Run each CPU op under qemu, unless these very bytes have passed that on this very stack.

    The factory's own stack has only Python and torch here. So the result cannot depend on
    DeepSpeed, and it holds for each release whose ops compile to the same bytes.
    """
    if not job.emulates:
        return []
    arch = wheel.manifest.target.arch
    qemu = find_qemu(arch)
    if qemu is None:
        job.progress(f"without qemu-{arch}, lower instruction sets ran only on this CPU")
        return []
    sets = job.recipes.toolchain.machines[arch].instruction_sets
    models = {name: found.qemu for name, found in sets.items() if found.qemu}
    # A host may lack what a check needs, such as direct I/O. Once it has that, the check is due.
    host = [file_sha256(Path(qemu)), sorted({(one.op, one.status) for one in native})]
    if environment.identity is None:
        return _emulate(job, wheel, environment, qemu, models)
    environment = replace(environment, paths=[environment.torch.parent])
    key = digest([environment.identity, models, host, all_that_runs(wheel)])
    note = "these ops have passed under qemu before, with this Python and torch"
    return remembered(job, key, partial(_emulate, job, wheel, environment, qemu, models), note)


def remembered(
    job: Job, key: str, check: Callable[[], list[CheckResult]], note: str
) -> list[CheckResult]:
    """Run a check, unless it has passed before. The key is a hash of all that could change it."""
    if job.plain:
        return check()
    # Another cell of this run may be checking the same bytes.
    with FileLock(job.turns / key) if job.turns else contextlib.nullcontext():
        if passed := job.cache.recall(key):
            job.progress(note)
            return [CheckResult(**row) for row in json.loads(passed)]
        results = check()
        remember(job, key, results)
    return results


def remember(job: Job, key: str, results: list[CheckResult]) -> None:
    if not _any_failed(results):
        job.cache.remember(key, json.dumps(list(map(asdict, results))).encode())


def _emulate(
    job: Job, wheel: OpenWheel, environment: PythonEnvironment, qemu: str, models: dict[str, str]
) -> list[CheckResult]:
    job.progress(f"running under qemu as {' and '.join(models.values())}")
    with job.cache.scratch() as scratch:
        python = clean_room.make(job, environment, scratch, *wheel.paths)
        variables = bare_environment(scratch, python.parent) | environment.variables
        # Idle OpenMP threads would spin, in emulation.
        variables |= {"OMP_WAIT_POLICY": "passive", "CUDA_VISIBLE_DEVICES": ""}
        command = [str(python), *_SELFTEST, "--best-only"]
        if wheel.manifest.target.arch == host_arch():  # Another machine's Python has its own.
            command.insert(0, qemu)

        def emulate(name: str) -> list[CheckResult]:
            env = variables | {"QEMU_CPU": models[name]}
            found = _results(partial(job.log.run, "selftest", command, env=env, cwd=scratch), True)
            wheel.reject(_wrong_choices(wheel, found, name, models[name]))
            return found

        with ThreadPoolExecutor() as pool:
            return [result for found in pool.map(emulate, models) for result in found]


def all_that_runs(
    wheel: OpenWheel, release: str | None = None, with_sources: bool = False
) -> object:
    """The wheel's code, what its manifest says of that, and the factory with its checks.

    With a ``release``, the ops of other releases do not count.
    """
    manifest = wheel.manifest
    manifest = manifest.excerpt(release) if release and manifest.releases else manifest
    left_out: dict[str, Any] = {} if with_sources else {"sources": {}, "absent": []}
    return [
        identity.of_factory(),
        manifest.hashes,
        [asdict(replace(op, releases=[], **left_out)) for op in manifest.ops],
        manifest.instruction_sets,
    ]


def _any_failed(results: list[CheckResult]) -> bool:
    return any(result.status == "failed" for result in results)


def _results(selftest: Callable[[], str], emulated: bool) -> list[CheckResult]:
    try:
        output = selftest()
    except CommandError as error:
        if "results" not in _report(error.output):
            raise
        output = error.output
    return [CheckResult(**result, emulated=emulated) for result in _report(output)["results"]]


def _report(output: str) -> dict[str, Any]:
    lines = [line for line in output.splitlines() if line.startswith('{"ok": ')]
    return dict(json.loads(lines[-1])) if lines else {}


def _wrong_choices(
    wheel: OpenWheel, results: list[CheckResult], name: str, model: str
) -> list[str]:
    """A CPU model with exactly one instruction set must get each op's file for that set."""
    chosen = {result.builder: result.instruction_set for result in results}
    files = {result.file for result in results}
    return [
        f"on a {model} CPU, {op.name} gets {chosen.get(op.builder, 'nothing')} rather than {name}"
        for op in wheel.manifest.ops
        if name in op.files and not op.gpu_arch and op.files[name] not in files
    ]
