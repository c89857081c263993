"""Runs the same script on a wheel's ops and on those of DeepSpeed's JIT."""

import json
import re
import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks import baseline
from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.cell import host_arch
from opfactory.provision import toolchain
from opfactory.verify import OpenWheel, clean_room

from . import tiny, tools

BUILDERS = {
    "cpu_adagrad": "CPUAdagradBuilder",
    "cpu_adam": "CPUAdamBuilder",
    "cpu_lion": "CPULionBuilder",
    "deepspeed_shm_comm": "ShareMemCommBuilder",
    "fused_adam": "FusedAdamBuilder",
}
if host_arch() == "x86_64":
    BUILDERS["reflow_cpu_adam"] = "ReflowCPUAdamBuilder"
    BUILDERS["reflow_cpu_lion"] = "ReflowCPULionBuilder"

IN_CI = ("0.20.3", "2.13.0")
OPS_IN_CI = ("cpu_adam", "deepspeed_shm_comm")
"""The JIT takes a minute for each op, so the others are slow tests."""


class Comparison:
    def __init__(self, job, folder, deepspeed, torch, ops=tuple(BUILDERS)):
        self.job, self.folder = job, folder
        axes = {"deepspeed": deepspeed, "python": "current", "torch": torch, "ops": ops}
        axes |= {"cuda": "cpu"} if torch == IN_CI[1] else {"cuda": "pypi", "gpu_arch": "9.0"}
        (folder / "matrix.yaml").write_text(json.dumps(axes))
        self.cell = tiny.cell_of(job, folder)
        self.stack = pipeline.fetch_cell(job, self.cell, HostBackend())

    def install(self, name, job):
        """Build the wheel. Return it, and a Python that has it."""
        folder = self.folder / name
        folder.mkdir()
        wheel = pipeline.make_wheel(job, self.cell, self.stack, HostBackend(), folder)
        return OpenWheel.read(wheel), clean_room.make(job, self.stack, folder, wheel)

    def bits(self, python, builders, script="bits.py", **variables):
        variables = {"HOME": self.folder, "DS_ACCELERATOR": "cpu", **variables}
        output = tools.run(python, tools.SUPPORT / script, *builders, base=variables).stdout
        return {row["op"]: row for row in map(json.loads, re.findall("(?m)^RESULT (.*)", output))}

    def of_the_jit(self, python, builders, script="bits.py", **own):
        home = Path(tempfile.mkdtemp(dir=self.folder))
        # The cell decides which libraries the JIT finds.
        cell = replace(self.cell, ops=(*self.cell.ops, "async_io"))
        variables = baseline.variables(self.job, cell, self.stack, home)
        # Debug information changes no instruction, and takes a quarter of the time.
        kept = self.job.cache.folder("test-jit", self.cell.name)
        gxx = Path(variables["LD_RUN_PATH"]).with_name("bin") / variables["CXX"]
        compiler = kept / f"{toolchain.triple(host_arch())}-g++"
        compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(str(gxx))} "$@" -g0\n')
        compiler.chmod(0o755)
        variables |= {"CXX": compiler, "TORCH_EXTENSIONS_DIR": kept}
        variables |= {"DS_PREBUILT_OPS": "off", "DS_ACCELERATOR": "cpu", **own}
        with ThreadPoolExecutor(2) as pool:
            runs = pool.map(lambda name: self.bits(python, [name], script, **variables), builders)
            return {op: row for run in runs for op, row in run.items()}


def hashes(results):
    return {op: row["hashes"] for op, row in results.items()}
