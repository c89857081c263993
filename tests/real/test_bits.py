"""A wheel's CPU ops give the bits of DeepSpeed's own build, with the same compiler."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks import baseline
from opfactory import pipeline, recipes
from opfactory.backends import HostBackend
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.loading.installed import InstalledWheel
from opfactory.provision import toolchain
from opfactory.recipes import matches
from opfactory.verify import OpenWheel, clean_room
from support import tiny, tools

RECIPES = recipes.load()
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
COMPARED = {
    (deepspeed, torch)
    for row in RECIPES.shortcuts.shortcuts
    for deepspeed in RECIPES.deepspeed.releases
    for torch in RECIPES.torch_releases
    if matches(deepspeed, row.deepspeed) and matches(torch, row.torch)
}


class Comparison:
    def __init__(self, job, folder, deepspeed, torch):
        self.job, self.folder = job, folder
        axes = {"deepspeed": deepspeed, "python": "current", "torch": torch, "ops": list(BUILDERS)}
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

    def bits(self, python, builders, **variables):
        variables = {"HOME": self.folder, "DS_ACCELERATOR": "cpu", **variables}
        output = tools.run(python, tools.SUPPORT / "bits.py", *builders, base=variables).stdout
        return {row["op"]: row for row in map(json.loads, re.findall("(?m)^RESULT (.*)", output))}

    def bits_of_the_jit(self, python):
        (self.folder / "jit").mkdir()
        variables = baseline.variables(self.job, self.cell, self.stack, self.folder / "jit")
        # Debug information changes no instruction, and takes a quarter of the time.
        kept = self.job.cache.folder("test-jit", self.cell.name)
        gxx = Path(variables["LD_RUN_PATH"]).with_name("bin") / variables["CXX"]
        compiler = kept / f"{toolchain.triple(host_arch())}-g++"
        compiler.write_text(f'#!/bin/sh\nexec {shlex.quote(str(gxx))} "$@" -g0\n')
        compiler.chmod(0o755)
        variables |= {"CXX": compiler, "TORCH_EXTENSIONS_DIR": kept}
        variables |= {"DS_PREBUILT_OPS": "off", "DS_ACCELERATOR": "cpu"}
        with ThreadPoolExecutor(2) as pool:
            runs = pool.map(lambda name: self.bits(python, [name], **variables), BUILDERS.values())
            return {op: row for run in runs for op, row in run.items()}


def hashes(results):
    return {op: row["hashes"] for op, row in results.items()}


@pytest.fixture(
    scope="module",
    params=[
        IN_CI,
        *(pytest.param(pair, marks=pytest.mark.slow) for pair in sorted(COMPARED - {IN_CI})),
    ],
    ids=" with torch ".join,
)
def built(request, job, tmp_path_factory):
    comparison = Comparison(job, tmp_path_factory.mktemp("bits"), *request.param)
    return comparison, *comparison.install("usual", job)


def test_only_ops_that_are_compared_here_take_a_shortcut():
    listed = {op for row in RECIPES.shortcuts.shortcuts for op in row.ops}
    assert {op for op in listed if host_arch() == "x86_64" or "reflow" not in op} <= set(BUILDERS)


def test_each_op_gives_the_bits_of_the_jit(built):
    comparison, wheel, python = built
    ours, theirs = comparison.bits(python, BUILDERS.values()), comparison.bits_of_the_jit(python)
    assert all("/ds_prebuilt_ops_bin/" in ours[op]["file"] for op in BUILDERS)
    assert all("/test-jit/" in theirs[op]["file"] for op in BUILDERS)
    assert all(len(set(found.values())) > 2 for found in hashes(theirs).values())
    assert hashes(ours) == hashes(theirs)
    for op in wheel.manifest.ops:
        if op.accelerators == ["cuda"] and not op.gpu_arch:
            found = comparison.bits(python, [BUILDERS[op.name]], DS_ACCELERATOR="cuda")[op.name]
            assert "/ds_prebuilt_ops_bin/cuda/" in found["file"]
            assert found["hashes"] == theirs[op.name]["hashes"]


@pytest.mark.slow
def test_each_instruction_set_gives_the_bits_of_a_plain_build(built, job):
    """The JIT builds for this CPU alone."""
    comparison, wheel, python = built
    plain_wheel, plain_python = comparison.install("plain", replace(job, plain=True))
    assert wheel.libraries != plain_wheel.libraries
    for name in InstalledWheel(
        next(python.parents[1].glob("lib/*/site-packages")), wheel.manifest
    ).runnable:
        builders = {BUILDERS[op.name] for op in wheel.manifest.ops if name in op.files}
        ours, plain = (
            comparison.bits(one, builders, INSTRUCTION_SET=name) for one in (python, plain_python)
        )
        assert all(f"/{name}/" in row["file"] for row in ours.values())
        assert hashes(ours) == hashes(plain)
