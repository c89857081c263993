"""Installs DeepSpeed where it is absent, from a wheel that is built with no torch in sight.

Beside a GPU, DeepSpeed's own setup.py fails without nvcc as soon as it can import torch.
"""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from email import message_from_bytes
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement

from ..cache import permissions
from ..cell import Release
from ..ds_prebuilt_ops.spec.fit import public
from ..errors import InputError
from ..existing import Existing
from ..job import Job
from ..provision import deepspeed, pip, stock
from ..provision.deepspeed import Source
from ..recipes import matches
from ..system.process import Command, CommandError
from . import location

_FOR_CUDA = "nvidia-ml-py"
"""setup.py adds it only where it sees a torch for CUDA."""


def check_version(found: Existing, release: str) -> None:
    if public(found.deepspeed.version) != release:
        raise InputError(
            f"--deepspeed {release}: {found.prefix} has DeepSpeed {found.deepspeed.version}, "
            "which is never replaced. Leave the option out, or uninstall that DeepSpeed first."
        )


def install(job: Job, found: Existing, release: str) -> list[str]:
    """Return what the user should know."""
    source = _fetch(job, release)
    wheel = stock.wheel(job, source)
    needs = list(_requirements(job, found, source, wheel))
    job.progress(f"installing DeepSpeed {release} and its dependencies into {found.prefix}")
    # In the user's own environment, the user's constraints count.
    variables = {"PIP_CONSTRAINT": os.environ.get("PIP_CONSTRAINT", ""), "PIP_REQUIRE_HASHES": "0"}
    torches = distributions(name="torch", path=list(map(str, found.paths)))
    with job.cache.scratch() as scratch, permissions.as_the_user_set_them():
        held = scratch / "constraints.txt"
        held.write_text(f"torch==={next((one.version for one in torches), found.torch.version)}\n")
        # By name, so that `pip freeze` prints no path. It comes last, as a rerun would skip all.
        own: Command = ["--no-index", "--no-deps", "--force-reinstall", "--only-binary=deepspeed"]
        own = [*own, "--find-links", wheel.parent, f"deepspeed==={release}"]
        others: Command = ["--constraint", held, *needs]
        for words in [others, own] if needs else [own]:
            command: Command = ["install", *words]
            pip.run(job, "pip install", command, python=found.executable, variables=variables)
    notes = [f"Installed DeepSpeed {release} and its dependencies."]
    if project := location.project_of(found.prefix):
        notes.append(f"To keep it in the project, run: {project.tool} add deepspeed=={release}")
    return notes


def _fetch(job: Job, release: str) -> Source:
    try:
        return deepspeed.fetch(job, Release(release))
    except CommandError as error:
        if "No matching distribution" not in error.output:
            raise
        raise InputError(
            f"--deepspeed {release}: pip's indexes have no source of that release. Name another."
        ) from error


def _requirements(job: Job, found: Existing, source: Source, wheel: Path) -> Iterator[str]:
    """Yield all but torch, which has to do as it is."""
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        lines = message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    torch = public(found.torch.version)
    for line in (line for line in lines if "extra ==" not in line):
        needed = Requirement(line)
        if needed.name != "torch":
            yield line
        elif not needed.specifier.contains(torch, prereleases=True):
            raise InputError(
                f"DeepSpeed {source.version} needs {needed}, and torch is {torch} here. Nothing "
                "was changed. Name an older release, or upgrade torch."
            )
    if found.torch.flavour.is_cuda and _FOR_CUDA in (source.tree / "setup.py").read_text():
        yield _FOR_CUDA
    for rule in job.recipes.toolchain.constraints:
        if matches(source.version, rule.deepspeed) and matches(torch, rule.torch):
            yield rule.requirement
