"""Checks, before anything is compiled, that the stack imports where its wheel will be verified."""

from __future__ import annotations

import shutil

from ..backends.engine import Image
from ..ds_prebuilt_ops.spec.environment import read_torch
from ..job import Job
from ..provision.environments import PythonEnvironment
from ..scripts import try_imports
from ..system.process import CommandError, bare_environment
from . import clean_room
from .wheel import VerificationError


def check_imports(job: Job, environment: PythonEnvironment, image: Image | None) -> None:
    job.progress("checking that torch and DeepSpeed import")
    source, torch = environment.source, read_torch(environment.torch)
    assert source
    accelerators = filter(source.has_accelerator, torch.flavour.accelerators)
    with job.cache.scratch() as scratch:
        python = clean_room.make(job, environment, scratch)
        variables = bare_environment(scratch, python.parent) | environment.variables
        command = [python, shutil.copy(try_imports.__file__, scratch), *accelerators]
        try:
            job.log.run("importing them", command, env=variables, cwd=scratch)
            if image:
                image.run(job, command, scratch, variables)
        except CommandError as error:
            raise VerificationError(
                f"DeepSpeed {source.version} does not import with torch {torch.version} and Python "
                f"{environment.python_version}, so nothing was compiled. Choose other releases. "
                f"{error}"
            ) from error
