"""How long a run takes that has nothing to build."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

from opfactory import published
from opfactory.ds_prebuilt_ops.spec.fit import Target
from opfactory.index import StaticIndex
from opfactory.index.store import FolderStore

from . import index
from .bench import Bench, Row, timed

CPU_TORCH = "2.13.0+cpu"
CUDA_TORCH = "2.14.1+cu130"
CPU_OPS = ["cpu_adam", "shm_comm", "async_io", "pin_memory"]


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
    if len(published.wheels_of(bench.job, cells, static)) != len(cells):
        raise SystemExit("the index was not filled")
    # An empty cache, and --offline: any download would fail the run.
    command = [sys.executable, "-m", "opfactory", "build", "--offline", "--matrix", str(path)]
    env = {**os.environ, "OPFACTORY_CACHE": str(bench.new_folder())}

    def run() -> object:
        return subprocess.run([*command, "--out", root], env=env, check=True, capture_output=True)

    seconds = statistics.median(timed(run)[1] for _ in range(5))
    yield Row(f"nothing changed, {len(cells)} cells", f"{seconds:.2f} s", "2 s", seconds < 2)
