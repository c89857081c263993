"""Findings about /dev/shm, through which the CPU ranks of one node add up their tensors."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..loading import gpu
from ..loading.choice import Wheels
from ..spec.environment import Environment
from .finding import Finding
from .ops import job_accelerator

_FOLDER = Path("/dev/shm")
_MIB_PER_RANK = 66


def findings(wheels: Wheels, here: Environment) -> Iterator[Finding]:
    is_cpu_job = job_accelerator(here) == "cpu"
    has_op = any(op.name == "deepspeed_shm_comm" for op in wheels.ops())
    if not has_op or (not is_cpu_job and gpu.candidates()):
        return
    free = shutil.disk_usage(_FOLDER).free >> 20 if _FOLDER.is_dir() else 0
    if free >= 2 * _MIB_PER_RANK:
        return
    left = f"deepspeed_allreduce_buffer_{os.getuid()}_*"
    fix = "make it larger; for a container, add --shm-size=1g"
    if any(_FOLDER.glob(left)):
        fix += f"\nunless a job is running, remove what earlier ones left: rm {_FOLDER}/{left}"
    effect = "this job can crash, and the next one will" if free else "such a job will crash"
    yield Finding(
        "shm",
        "problem" if is_cpu_job and not free else "note",
        f"{_FOLDER} has {free} MiB free. A job on CPU ranks takes {_MIB_PER_RANK} MiB a rank and "
        f"never frees it, so {effect}",
        fix,
    )
