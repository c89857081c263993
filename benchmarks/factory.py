"""How long the factory takes. Downloads and verification are timed apart."""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.cell import Cell
from opfactory.ds_prebuilt_ops.spec.fit import Target
from opfactory.index import StaticIndex
from opfactory.index.store import FolderStore
from opfactory.project.object_cache import REMOTE
from opfactory.provision.stack import Stack
from opfactory.verify import OpenWheel, verify

from . import baseline, index
from .bench import Bench, Row, timed

CPU_TORCH = "2.13.0+cpu"
CUDA_TORCH = "2.14.1+cu130"
CPU_OPS = ["cpu_adam", "shm_comm", "async_io", "pin_memory"]


def cpu(bench: Bench) -> Iterator[Row]:
    bench.forget_objects()
    (cell, stack), fetching = timed(lambda: bench.fetch(torch=CPU_TORCH, ops=CPU_OPS))
    with mock.patch.dict(os.environ, {REMOTE: str(bench.new_folder())}):
        cold = bench.build(cell, stack)
        bench.forget_objects()
        shared = bench.build(cell, stack)
    theirs, seconds = baseline.setup_py(bench, cell, stack)
    yield Row.ratio("cold cell", cold.seconds, seconds, 2.5)
    yield Row("  downloads that the cache lacked", f"{fetching:.1f} s")
    _, verifying = timed(lambda: verify(bench.job, OpenWheel.read(cold.wheel), stack))
    yield Row("  verification", f"{verifying:.1f} s")
    yield Row(
        "the same from a shared cache",
        f"{shared.seconds:.1f} s, {len(shared.compiled)} of {len(cold.compiled)} compiled",
        "none, in 20 s",
        not shared.compiled and shared.seconds < 20,
    )
    sizes = cold.wheel.stat().st_size / 1e6, _compiled_bytes(theirs) / 1e6
    yield Row("our wheel, and the ops in theirs", "{:.2f} MB and {:.2f} MB".format(*sizes))


def patch(bench: Bench) -> Iterator[Row]:
    """Of these ops, 0.19.9 changed only cpu_adam."""
    bench.forget_objects()
    cell, stack = bench.fetch(deepspeed="0.19.8", torch=CPU_TORCH, ops=CPU_OPS)
    bench.build(cell, stack)
    other, its_stack = bench.fetch(deepspeed="0.19.9", torch=CPU_TORCH, ops=CPU_OPS)
    later = bench.build(other, its_stack)
    before, after = _inputs(bench, cell, stack), _inputs(bench, other, its_stack)
    changed = {label for label in after if before.get(label) != after[label]}
    yield Row(
        "the next patch release",
        f"{len(later.compiled)} of {len(after)} compiled, {len(changed)} changed",
        "only those",
        set(later.compiled) == changed,
    )


def idle(bench: Bench) -> Iterator[Row]:
    """The index holds wheels with real metadata and no code, which this run never opens."""
    path, cells = bench.matrix(
        deepspeed=["0.19.6", "0.19.9", "0.20.2", "0.20.3"],
        python=["3.10", "3.11", "3.12", "3.13", "3.14"],
        torch=["2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1"],
        cuda="cpu",
        ops=list(index.OPS),
    )
    root, wheels = bench.new_folder(), bench.new_folder()
    static = StaticIndex(FolderStore.open(root))
    for cell in cells:
        target = Target(str(cell.deepspeed), cell.python, cell.torch, cell.cuda, cell.arch, "2.28")
        wheel = index.write_binary(bench.job, wheels, target, 1)
        static.add(wheel.name, wheel.read_bytes(), index.VERIFIED)
    if len(pipeline.already_published(bench.job, cells, static)) != len(cells):
        raise SystemExit("the index was not filled")
    # An empty cache, and --offline: any download would fail the run.
    command = [sys.executable, "-m", "opfactory", "build", "--offline", "--matrix", str(path)]
    env = {**os.environ, "OPFACTORY_CACHE": str(bench.new_folder())}

    def run() -> object:
        return subprocess.run([*command, "--out", root], env=env, check=True, capture_output=True)

    seconds = statistics.median(timed(run)[1] for _ in range(5))
    yield Row(f"nothing changed, {len(cells)} cells", f"{seconds:.2f} s", "2 s", seconds < 2)


def _compiled_bytes(wheel: Path) -> int:
    with zipfile.ZipFile(wheel) as archive:
        return sum(file.compress_size for file in archive.infolist() if file.filename[-3:] == ".so")


def _inputs(bench: Bench, cell: Cell, stack: Stack) -> dict[str, object]:
    """Return each compile's commands, and the files of DeepSpeed's that the compiler read."""
    found: dict[str, object] = {}
    with pipeline.open_project(bench.job, cell, stack) as project:
        root = project.layout.root
        HostBackend().build_wheel(
            replace(bench.job, progress=lambda _: None), project, root / "out"
        )
        for path in root.glob("obj/*.json"):
            step = json.loads(path.read_text())
            read = "".join(listed.read_text() for listed in root.glob(f"{step['output']}*.d"))
            names = sorted(set(re.findall(r"\bsource/\S+", read)))
            found[step["label"]] = step["ways"], [(root / name).read_bytes() for name in names]
    return found
