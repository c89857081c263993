"""The environment that is installed into. Only the loader and the binary wheel change there."""

from __future__ import annotations

import os
from pathlib import Path

from ..cache import permissions
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.errors import PrebuiltOpsError
from ..ds_prebuilt_ops.loading.installed import InstalledWheel
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import MANIFEST_PATH, numbers
from ..errors import InputError
from ..existing import Existing
from ..job import Job
from ..provision import pip
from ..system.process import CommandError


def active_environment() -> str:
    """With a venv and a conda environment both active, take the one that is first on PATH."""
    named = [os.environ[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    if not named:
        raise InputError(
            "no virtual or conda environment is active. Activate one, or name its folder or its "
            "Python, as in: opfactory install .venv"
        )
    on_path = (str(Path(folder).parent) for folder in os.get_exec_path())
    return next((prefix for prefix in on_path if prefix in named), named[0])


def installed_wheel(found: Existing) -> InstalledWheel | None:
    if found.binary is None:
        return None
    root = found.binary.parent
    try:
        return InstalledWheel(root, Manifest.loads((root / MANIFEST_PATH).read_bytes()))
    except (OSError, PrebuiltOpsError):
        return None


def check_installable(job: Job, found: Existing) -> None:
    """Find out now, and not after the build, whether pip will refuse."""
    fix = "Use an environment of your own, or `opfactory build --for-env` to get only the wheel."
    if not found.is_writable:
        raise InputError(f"you cannot write to {found.prefix}. {fix}")
    with job.cache.scratch() as scratch:
        try:
            _pip_install(job, found, "--dry-run", write_loader_wheel(scratch, loader_version))
        except CommandError as error:
            raise InputError(f"pip will not install into {found.prefix}. {fix} {error}") from error


def install(job: Job, found: Existing, binary: Path | None) -> None:
    """Install a binary wheel, and the loader unless one at least as new is there."""
    with job.cache.scratch() as scratch:
        wheels = [binary] if binary else []
        if numbers(found.loader_version or "") < numbers(loader_version):
            wheels.append(write_loader_wheel(scratch, loader_version))
        if wheels:
            job.progress(f"installing into {found.prefix}")
            _pip_install(job, found, *wheels)


def doctor(job: Job, found: Existing) -> tuple[bool, str]:
    """Return whether it found no problem, and what it printed."""
    with job.cache.scratch() as scratch:
        command = [str(found.executable), "-m", "ds_prebuilt_ops", "doctor"]
        try:
            return True, job.log.run("doctor", command, env=os.environ, cwd=scratch)
        except CommandError as error:
            return False, error.output


def _pip_install(job: Job, found: Existing, *arguments: str | Path) -> None:
    """With the factory's pip, since an environment that uv or conda made may have none."""
    flags = ["--no-index", "--no-deps", "--force-reinstall"]
    # A constraint that pins an earlier wheel must not refuse the one that was asked for.
    variables = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_HASHES": "0"}
    command = ["install", *flags, *arguments]
    with permissions.as_the_user_set_them():
        pip.run(job, "pip install", command, python=found.executable, variables=variables)
