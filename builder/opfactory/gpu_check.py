"""Packs a wheel, DeepSpeed and the checks into a zip file that Python runs as it is."""

from __future__ import annotations

import os
import shutil
import sys
import zipapp
from dataclasses import replace
from pathlib import Path

from .blueprint.portable import verified_on
from .cell import Release
from .ds_prebuilt_ops import __version__ as loader_version
from .ds_prebuilt_ops.spec.distribution import write_loader_wheel
from .ds_prebuilt_ops.spec.fit import Target
from .ds_prebuilt_ops.spec.manifest import Manifest
from .ds_prebuilt_ops.spec.names import ANY, numbers
from .errors import InputError, suggest
from .job import Job
from .provision import deepspeed, pip, stock, toolchain
from .scripts import gpu_check
from .verify import OpenWheel, contents

_UNUSED = shutil.ignore_patterns("__pycache__", "tests", ".complete")


def pack(
    job: Job, wheel: OpenWheel, out: Path, python: str | None = None, release: str | None = None
) -> Target:
    """Return what the node needs. Only for a portable wheel are Python and DeepSpeed a choice."""
    target = wheel.manifest.target
    if releases := wheel.manifest.published_releases:
        release = release or max(releases, key=numbers)
        if release not in releases:
            hint = suggest(release, releases)
            raise InputError(f"{wheel.path.name} was not built for DeepSpeed {release}. {hint}")
        python = python or "{}.{}".format(*sys.version_info)
        if python not in job.recipes.pythons:
            raise InputError(f"--python {python}: {suggest(python, job.recipes.pythons)}")
        if not wheel.manifest.serves_python(python):
            built = " or ".join(wheel.manifest.pythons)
            raise InputError(f"{wheel.path.name} is not for Python {python}. Add --python {built}.")
        # The node's own NumPy is used, so the torch matters no further.
        target = replace(
            verified_on(job.recipes, target, release), python=python, deepspeed=release
        )
    elif python or release:
        raise InputError("--python and --deepspeed are for a portable wheel. Drop them.")
    if not target.deepspeed_is_release or target.deepspeed == ANY:
        raise InputError(
            f"{wheel.path.name} is for a fork of DeepSpeed, which cannot be fetched by name. "
            "Install both on the node, and run: ds-prebuilt-ops selftest --json"
        )
    wheel.reject(contents.problems(wheel))
    program = toolchain.python(job, target.python, target.arch)
    folders = stock.install(job, deepspeed.fetch(job, Release(target.deepspeed)), program, target)
    # For the JIT build that the wheel is compared with.
    name = f"jit-needs-{program.name}-{target.arch}"
    folders.append(pip.site(job, name, "ninja", ["ninja", "setuptools"], program).path)
    with job.cache.scratch() as scratch:
        root = scratch / "pack"
        for folder in folders:
            shutil.copytree(folder, root / "site", ignore=_UNUSED, dirs_exist_ok=True)
        pip.unpack([write_loader_wheel(scratch, loader_version), *wheel.paths], root / "site")
        script = Path(gpu_check.__file__)
        shutil.copy(script, root / "__main__.py")
        shutil.copy(script.with_name("gpu_check_jobs.py"), root / "jobs.py")
        for path in _of_other_releases(wheel.manifest, target.deepspeed):
            (root / "site" / path).unlink()
        unfinished = out.with_name(f".{out.name}.{os.getpid()}")
        try:  # On a full disk, an earlier file stays.
            zipapp.create_archive(root, unfinished, compressed=True)
            unfinished.replace(out)
        finally:
            unfinished.unlink(missing_ok=True)
    return target


def _of_other_releases(manifest: Manifest, release: str) -> set[str]:
    own = [op for op in manifest.ops if not op.releases or release in op.releases]
    every, used = ({path for op in ops for path in op.paths} for ops in (manifest.ops, own))
    return every - used
