"""Stock DeepSpeed, as its users have it: for the verify stage, and for an index to carry."""

from __future__ import annotations

import os
import sys
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

from ..cache import digest
from ..ds_prebuilt_ops.spec.fit import Target
from ..job import Job
from ..recipes import matches
from ..system.process import Command, bare_environment
from . import deepspeed, pip
from .deepspeed import Source

_ZIP_EPOCH = "315532800"


def wheel(job: Job, source: Source) -> Path:
    """Build the pure-Python wheel that pip would, with no torch in sight."""
    setuptools = deepspeed.setuptools(job)

    def fill(path: Path) -> None:
        job.progress(f"building stock DeepSpeed {source.version}")
        with job.cache.scratch() as scratch:
            source.copy_to(scratch / "source")
            variables = bare_environment(scratch, os.defpath) | {
                "PYTHONPATH": str(setuptools),
                "SOURCE_DATE_EPOCH": _ZIP_EPOCH,
                "GIT_DIR": os.devnull,  # setup.py would note the commit of any folder above.
            }
            # -S hides the factory's own packages, among which there may be a torch.
            command: Command = [sys.executable, "-S", "setup.py", "bdist_wheel", "-d", path]
            job.log.run("building stock DeepSpeed", command, env=variables, cwd=scratch / "source")

    return next(job.cache.entry("deepspeed-wheels", _name(source), fill).glob("*.whl"))


def install(job: Job, source: Source, python: Path, target: Target) -> list[Path]:
    """Return folders for ``sys.path`` with DeepSpeed and what it needs, but no torch or ninja."""
    built = wheel(job, source)
    own = job.cache.entry("deepspeed", _name(source), lambda path: pip.unpack([built], path))
    (installed,) = distributions(path=[str(own)])
    needs = [
        line
        for line in installed.requires or ()
        if Requirement(line).name not in ("torch", "ninja") and "extra ==" not in line
    ]
    needs += [
        rule.requirement
        for rule in job.recipes.toolchain.constraints
        if matches(source.version, rule.deepspeed) and matches(target.torch, rule.torch)
    ]
    name = f"deepspeed-needs-{python.name}-{target.arch}-{digest(sorted(needs))[:12]}"
    return [own, pip.site(job, name, "DeepSpeed's dependencies", needs, python).path]


def _name(source: Source) -> str:
    return f"{source.version}-{source.sha256[:12]}"
