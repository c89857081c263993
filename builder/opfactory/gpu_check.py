"""Packs a wheel, DeepSpeed and the checks into a zip file that Python runs as it is."""

from __future__ import annotations

import shutil
import zipapp
from pathlib import Path

from .cell import Release
from .ds_prebuilt_ops import __version__ as loader_version
from .ds_prebuilt_ops.spec.distribution import write_loader_wheel
from .errors import InputError
from .job import Job
from .provision import deepspeed, pip, stock, toolchain
from .scripts import gpu_check
from .verify import OpenWheel, contents

_UNUSED = shutil.ignore_patterns("__pycache__", "tests", ".complete")


def pack(job: Job, wheel: OpenWheel, out: Path) -> None:
    target = wheel.manifest.target
    if target.is_portable:
        raise InputError(f"{wheel.path.name} has no GPU op to check. Name an exact wheel for CUDA.")
    if not target.deepspeed_is_release:
        raise InputError(
            f"{wheel.path.name} is for a fork of DeepSpeed, which cannot be fetched by name. "
            "Install both on the node, and run: ds-prebuilt-ops selftest --json"
        )
    wheel.reject(contents.problems(wheel))
    python = toolchain.python(job, target.python, target.arch)
    folders = stock.install(job, deepspeed.fetch(job, Release(target.deepspeed)), python, target)
    # For the JIT build that the wheel is compared with.
    name = f"jit-needs-{python.name}-{target.arch}"
    folders.append(pip.site(job, name, "ninja", ["ninja", "setuptools"], python).path)
    with job.cache.scratch() as scratch:
        root = scratch / "pack"
        for folder in folders:
            shutil.copytree(folder, root / "site", ignore=_UNUSED, dirs_exist_ok=True)
        pip.unpack([write_loader_wheel(scratch, loader_version), wheel.path], root / "site")
        script = Path(gpu_check.__file__)
        shutil.copy(script, root / "__main__.py")
        shutil.copy(script.with_name("gpu_check_jobs.py"), root / "jobs.py")
        zipapp.create_archive(root, out, compressed=True)
