"""Runs the same script on a wheel's ops and on those of DeepSpeed's JIT."""

import copy
import json
import re
import shlex
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks import baseline
from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.environment import read_torch
from opfactory.provision import stock, toolchain
from opfactory.verify import OpenWheel, clean_room

from . import real, tiny, tools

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
        self.name, self.conda = self.cell.name, None
        self.stack = pipeline.fetch_cell(job, self.cell, HostBackend())

    def install(self):
        """Build the wheel. Return it, and a Python that has it."""
        wheel = real.produce(self.job, self.cell, HostBackend(), self.folder)
        return OpenWheel.read(wheel), clean_room.make(self.job, self.stack, self.folder, wheel)

    def on(self, python, folder, target):
        """Return the same comparison for the Python of a conda environment that has a torch."""
        other, site = copy.copy(self), next(python.parents[1].glob("lib/python*/site-packages"))
        target = replace(target, torch=read_torch(site / "torch").version)
        paths = [site, *stock.install(self.job, self.stack.source, python, target)]
        other.stack = replace(self.stack, python=python, paths=paths)
        other.conda = python.parents[1]
        other.folder, other.name = folder, f"{self.name}-{python.parents[1].name}"
        return other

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
        kept = self.job.cache.folder("test-jit", self.name)
        gxx = Path(variables["LD_RUN_PATH"]).with_name("bin") / variables["CXX"]
        compiler = kept / f"{toolchain.triple(host_arch())}-g++"
        compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(str(gxx))} "$@" -g0\n')
        compiler.chmod(0o755)
        variables |= {"CXX": compiler, "TORCH_EXTENSIONS_DIR": kept}
        if self.conda:
            variables |= self._for_conda(variables)
        variables |= {"DS_PREBUILT_OPS": "off", "DS_ACCELERATOR": "cpu", **own}
        with ThreadPoolExecutor(2) as pool:
            runs = pool.map(lambda name: self.bits(python, [name], script, **variables), builders)
            return {op: row for run in runs for op, row in run.items()}

    def _for_conda(self, variables):
        """Its torch looks for headers in sys.prefix, and an old one needs an old setuptools."""

        def fill(path):
            tools.run(sys.executable, "-m", "pip", "install", "--target", path, "setuptools<70")

        more = {
            "CPATH": [self.conda / "include", self.conda / "include/torch/csrc/api/include"],
            "LIBRARY_PATH": [self.conda / "lib"],
        }
        found = {key: ":".join([variables[key], *map(str, more[key])]) for key in more}
        if not any(self.conda.glob("lib/python*/site-packages/setuptools")):
            found["PYTHONPATH"] = self.job.cache.entry("test-pips", "old-setuptools", fill)
        return found


def hashes(results):
    return {op: row["hashes"] for op, row in results.items()}


def assert_untouched(ours, reference):
    """Both are results of interruptions.py."""
    assert "/ds_prebuilt_ops_portable/" in ours["file"]
    assert (ours["frames"], ours["uncalled"], ours["locked"]) == ([], [], 0), ours
    assert ours["signals"] > 0
    assert ours["hashes"] == reference["hashes"]
