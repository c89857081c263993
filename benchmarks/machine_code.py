"""Reads the machine code of each GPU kernel in a wheel, to compare two builds."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from opfactory.job import Job
from opfactory.provision import conda, toolchain
from opfactory.verify import OpenWheel


def kernels(job: Job, path: Path) -> dict[tuple[str, str, str], list[bytes]]:
    """Return the instructions, by op, architecture and kernel."""
    wheel = OpenWheel.read(path)
    target = wheel.manifest.target
    specs = toolchain.specs(job.recipes, target.cuda, target.arch)["cuda"]
    cuobjdump = conda.install(job, "cuda", specs).path / "bin/cuobjdump"
    found: dict[tuple[str, str, str], list[bytes]] = {}
    for op in (op for op in wheel.manifest.ops if op.gpu_arch):
        with job.cache.scratch() as scratch:
            (scratch / "op.so").write_bytes(wheel.files[next(iter(op.files.values()))])
            job.log.run("cuobjdump", [cuobjdump, "-xelf", "all", "op.so"], env={}, cwd=scratch)
            for cubin in scratch.glob("*.cubin"):
                arch = re.findall(r"sm_\w+", cubin.name)[-1]
                for name, data in _sections(cubin):
                    found.setdefault((op.name, arch, name), []).append(data)
    return {key: sorted(copies) for key, copies in found.items()}


def _sections(cubin: Path) -> list[tuple[str, bytes]]:
    with cubin.open("rb") as file:
        elf: Any = ELFFile(file)
        return [(one.name, one.data()) for one in elf.iter_sections() if one.name[:6] == ".text."]
