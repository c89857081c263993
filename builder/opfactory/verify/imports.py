"""Checks, before anything is compiled, that the stack imports where its wheel will be verified."""

from __future__ import annotations

import shutil

from ..backends.engine import Image
from ..cell import Cell, host_arch
from ..job import Job
from ..provision.stack import Stack
from ..scripts import try_imports
from ..system.process import CommandError, bare_environment
from . import clean_room
from .wheel import VerificationError


def check_imports(job: Job, cell: Cell, stack: Stack, image: Image | None) -> None:
    job.progress("checking that torch and DeepSpeed import")
    accelerators = stack.source.accelerators(cell.flavour)
    with job.cache.scratch() as scratch:
        python = clean_room.make(job, stack, scratch)
        variables = bare_environment(scratch, python.parent) | stack.variables
        command = [python, shutil.copy(try_imports.__file__, scratch), *accelerators]
        try:
            job.log.run("importing them", command, env=variables, cwd=scratch)
            if image and cell.arch == host_arch():
                image.run(job, command, scratch, variables)
        except CommandError as error:
            raise VerificationError(
                f"DeepSpeed {stack.source.version} does not import with torch {cell.torch} and "
                f"Python {cell.python}, so nothing was compiled. Choose other releases. {error}"
            ) from error
