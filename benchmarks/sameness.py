"""Compares the GPU kernels of our wheel with those of DeepSpeed's own."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.wheelfile import read_wheel
from opfactory.job import Job
from opfactory.provision import conda, toolchain
from opfactory.verify import OpenWheel

from .bench import Row


def compare(job: Job, ours: Path, theirs: Path) -> Iterator[Row]:
    wheel, others = OpenWheel.read(ours), read_wheel(theirs)
    cuda = wheel.manifest.target.cuda
    for op in (op for op in wheel.manifest.ops if op.gpu_arch):
        (path,) = op.files.values()
        name = next(name for name in (path, *others) if name in others and _is_op(name, path))
        mine, plain = (kernels(job, cuda, data) for data in (wheel.files[path], others[name]))
        figure = f"{(mine & plain).total()} of {plain.total()} are the same"
        yield Row(f"  {op.name}'s kernels", figure, "all", bool(plain) and mine == plain)


def _is_op(name: str, ours: str) -> bool:
    return name.endswith(".so") and Path(name).name.partition(".")[0] == Path(ours).stem


def kernels(job: Job, cuda: str, library: bytes) -> Counter[tuple[str, str, bytes]]:
    """Count each kernel by its architecture, name and instructions."""
    specs = toolchain.specs(job.recipes, cuda, host_arch())["cuda"]
    cuobjdump = conda.install(job, "cuda", specs).path / "bin/cuobjdump"
    found: Counter[tuple[str, str, bytes]] = Counter()
    with job.cache.scratch() as scratch:
        (scratch / "op.so").write_bytes(library)
        job.log.run("cuobjdump", [cuobjdump, "-xelf", "all", "op.so"], env={}, cwd=scratch)
        for cubin in scratch.glob("*.cubin"):
            elf: Any = ELFFile(io.BytesIO(cubin.read_bytes()))
            found.update(
                (cubin.suffixes[-2], _without_build_ids(section.name), section.data())
                for section in elf.iter_sections()
                if section.name.startswith(".text.")
            )
    return found


def _without_build_ids(name: str) -> str:
    """nvcc names an unnamed namespace after the build, and the name starts with its length."""
    while unnamed := re.search(r"(\d+)(_GLOBAL__N_|_INTERNAL_)", name):
        name = name[: unnamed.start()] + name[unnamed.end(1) + int(unnamed[1]) :]
    return name
