"""Checks that each CUDA op holds the GPU architectures that the manifest claims."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from ..job import Job
from ..provision import conda, toolchain
from ..system.process import CommandError, bare_environment
from .wheel import OpenWheel


def problems(job: Job, wheel: OpenWheel) -> Iterator[str]:
    target = wheel.manifest.target
    ops = [op for op in wheel.manifest.ops if op.gpu_arch]
    if not ops:
        return
    cuda = conda.install(
        job, "cuda", toolchain.specs(job.recipes, target.cuda, target.arch)["cuda"]
    )

    @functools.cache  # A portable wheel's versions of an op share files.
    def held_by(path: str, flag: str) -> set[str]:
        return _architectures(job, cuda.path / "bin/cuobjdump", flag, wheel.files[path])

    for op in ops:
        claims = {
            "machine code": ("--list-elf", {name.removesuffix("+PTX") for name in op.gpu_arch}),
            "PTX": (
                "--list-ptx",
                {name.removesuffix("+PTX") for name in op.gpu_arch if "+PTX" in name},
            ),
        }
        # A portable op's device code is in its libraries.
        holders = [path for path in op.paths if held_by(path, "--list-elf")]
        for path in holders or op.files.values():
            for kind, (flag, claimed) in claims.items():
                held = held_by(path, flag)
                if held != claimed:
                    yield (
                        f"{path} has {kind} for {_list(held)}, "
                        f"but the manifest claims {_list(claimed)}"
                    )


def _architectures(job: Job, cuobjdump: Path, flag: str, library: bytes) -> set[str]:
    with job.cache.scratch() as scratch:
        (scratch / "op.so").write_bytes(library)
        try:
            output = job.log.run(
                "cuobjdump", [cuobjdump, flag, "op.so"], env=bare_environment(scratch), cwd=scratch
            )
        except CommandError as error:
            if "does not contain device code" not in error.output:
                raise
            return set()
    return {"{}.{}".format(*found) for found in re.findall(r"\.sm_(\d+)(\da?)\.", output)}


def _list(names: set[str]) -> str:
    return ", ".join(sorted(names)) or "none"
