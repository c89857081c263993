"""The portable GPU ops beside the JIT's, as far as that can be seen without a GPU.

Real torch runs on a stand-in for the CUDA runtime, which notes each launch and runs none.
"""

import json
import re
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import ninja
import pytest

from benchmarks import baseline, gpu_runtime, sameness
from opfactory.blueprint import resolve
from opfactory.cell import host_arch
from opfactory.verify import OpenWheel, clean_room
from support import tiny, tools
from support.comparison import assert_untouched

pytestmark = pytest.mark.slow

BUILDERS = {
    "fused_adam": "FusedAdamBuilder",
    "fused_lamb": "FusedLambBuilder",
    "fused_lion": "FusedLionBuilder",
    "quantizer": "QuantizerBuilder",
}
BUILDERS |= {
    "evoformer_attn": "EvoformerAttnBuilder",
    "fp_quantizer": "FPQuantizerBuilder",
    "random_ltd": "RandomLTDBuilder",
    "spatial_inference": "SpatialInferenceBuilder",
    "transformer_inference": "InferenceBuilder",
}
MEMORY = {"async_io": "AsyncIOBuilder", "pin_memory": "PinMemoryBuilder", "utils": "UtilsBuilder"}
CUDA_HALVES = {
    "cpu_adagrad": "CPUAdagradBuilder",
    "cpu_adam": "CPUAdamBuilder",
    "cpu_lion": "CPULionBuilder",
}
STACKS = [("0.20.4", "2.14.1", "13.0", "13.0")]
"""DeepSpeed, torch, its CUDA, and that of nvcc."""
if host_arch() == "x86_64":  # This torch has no table for DLPack.
    STACKS.append(("0.14.2", "2.2.2", "12.1", "12.8"))
    MEMORY["reflow_cpu_adam"] = "ReflowCPUAdamBuilder"


class Builds:
    """Both builds of one release, by one nvcc."""

    def __init__(self, job, folder, release, torch, cuda, nvcc):
        self.job, self.folder, self.nvcc = job, folder, nvcc
        self.is_new = release == STACKS[0][0]
        self.builders = BUILDERS | (MEMORY if self.is_new else CUDA_HALVES)
        axes = {"deepspeed": release, "gpu_arch": "9.0+PTX", "ops": list(self.builders)}
        self.exact = self._cell(axes | {"python": "current", "torch": torch, "cuda": cuda})
        self.portable = self._cell(axes | {"python": "any", "torch": "any", "cuda": nvcc})
        self.stack = resolve(job, self.exact).parts[0].materials.stack.install(job)
        self.variables = baseline.variables(job, replace(self.exact, cuda=nvcc), self.stack, folder)
        self.variables |= {"DS_ACCELERATOR": "cuda", "DS_SKIP_CUDA_CHECK": "1"}
        self.runtime = self.compile("libcuda.so.1", *gpu_runtime.AS_THE_DRIVER)

    def _cell(self, axes):
        (self.folder / "matrix.yaml").write_text(json.dumps(axes))
        return tiny.cell_of(self.job, self.folder)

    def compile(self, name, *flags):
        return gpu_runtime.compile_runtime(self.job, self.variables, self.folder / name, *flags)

    def install(self, name, own_runtime=None):
        """Return the portable wheel and a Python that has it, beside the CUDA torch."""
        (folder := self.folder / name).mkdir()
        wheel = gpu_runtime.unverified_wheel(self.job, self.portable, own_runtime, folder)
        return OpenWheel.read(wheel), clean_room.make(self.job, self.stack, folder, wheel)

    def run(self, *command, **own):
        variables = self.variables | {"LD_PRELOAD": self.runtime} | own
        return tools.run(*command, base=variables, cwd=self.folder).stdout

    @cache  # noqa: B019
    def launches(self, python, op, **variables):
        if op not in self.builders:
            pytest.skip("this release has no device code in that op")
        return self.results(python, "launches.py", self.builders[op], **variables)[op]

    def results(self, python, script, *builders, **variables):
        output = self.run(python, tools.SUPPORT / script, *builders, **variables)
        return {row["op"]: row for row in map(json.loads, re.findall("(?m)^RESULT (.*)", output))}


@pytest.fixture(scope="module", params=STACKS, ids=lambda stack: stack[0])
def builds(request, job, tmp_path_factory):
    found = Builds(job, tmp_path_factory.mktemp("gpu-ops"), *request.param)
    found.wheel, found.python = found.install("as-shipped")
    return found


@pytest.fixture(scope="module")
def jit(builds):
    """The variables under which DeepSpeed compiles the ops itself."""
    kept = builds.job.cache.folder("test-jit", builds.exact.name)
    (more := builds.folder / "for-an-older-jit").mkdir()
    (more / "ninja").symlink_to(Path(ninja.__file__).parent)
    (more / "libcurand.so").symlink_to(builds.stack.libraries["libcurand.so.10"])
    variables = {"DS_PREBUILT_OPS": "off", "TORCH_EXTENSIONS_DIR": kept, "PYTHONPATH": more}
    variables["LIBRARY_PATH"] = f"{builds.variables['LIBRARY_PATH']}:{more}"
    # An old builder wants CUTLASS's repository, which has more than its package.
    (cutlass := kept / "cutlass").mkdir(exist_ok=True)
    (cutlass / "CHANGELOG.md").write_text("3.1.0")
    return variables | {"CUTLASS_PATH": "DS_IGNORE_CUTLASS_DETECTION" if builds.is_new else cutlass}


@pytest.fixture(scope="module")
def listened_to(builds):
    """A Python whose portable ops have the stand-in for their runtime."""
    own_runtime = builds.compile("cudart.o", *gpu_runtime.AS_AN_OPS_OWN)
    return builds.install("listened-to", own_runtime)[1]


@pytest.mark.parametrize("op", BUILDERS | CUDA_HALVES)
def test_each_call_launches_what_the_jits_does(builds, listened_to, jit, op):
    ours, theirs = builds.launches(listened_to, op), builds.launches(builds.python, op, **jit)
    assert "/ds_prebuilt_ops_portable/" in ours["file"]
    assert "/test-jit/" in theirs["file"]
    ends = [end for places in ours["cases"].values() for end in places]
    launched = [one for end in ends for one in end["launches"]]
    assert all(one["arguments"] for one in launched)
    assert {one["device"] for one in launched if "kernel" in one} == {0, 1}
    # The evoformer's kernels always take the default stream.
    assert len({one["stream"] for one in launched}) > (op != "evoformer_attn")
    assert any("gemm" in one["arguments"] for one in launched) == (op == "transformer_inference")
    assert ours["cases"].keys() == theirs["cases"].keys()
    for case, places in theirs["cases"].items():
        assert (case, ours["cases"][case]) == (case, places)
        if not op.startswith(("fused", "quantizer")):  # Those are given many odd arguments.
            has_failed = [str(end["result"]).endswith("Error") for end in places]
            assert (case, has_failed) == (case, [case.startswith("refused")] * 4)


@pytest.mark.parametrize("op", BUILDERS | MEMORY | CUDA_HALVES)
def test_no_python_runs_within_an_op_and_signals_change_no_launch(builds, listened_to, jit, op):
    if op not in builds.builders:
        pytest.skip("the other release covers that op")
    builder = builds.builders[op]
    reference = builds.results(builds.python, "interruptions.py", builder, NO_SIGNALS=1, **jit)
    assert "/test-jit/" in reference[op]["file"]
    assert_untouched(builds.results(listened_to, "interruptions.py", builder)[op], reference[op])


@pytest.mark.parametrize("builds", STACKS[:1], indirect=True, ids=STACKS[0][:1])
def test_the_hosts_memory_makes_no_tensor_on_a_gpu(builds, jit):
    code = (
        "import torch\nfrom deepspeed.ops.op_builder import PinMemoryBuilder\n"
        "handle = PinMemoryBuilder().load().pin_handle()\n"
        "try: handle.new_cpu_locked_tensor(8, torch.empty(1, device='cuda'))\n"
        "except RuntimeError as error: print('refused:', error)\n"
    )
    for variables in ({}, jit):
        assert re.search("refused: .*host", builds.run(builds.python, "-c", code, **variables))


def test_a_launch_that_is_refused_is_an_error_at_once(builds, listened_to):
    assert builds.launches(listened_to, "quantizer")["refused"] == "RuntimeError"


@pytest.mark.parametrize("op", BUILDERS | CUDA_HALVES)
def test_each_kernel_has_the_machine_code_of_the_jits(builds, jit, op):
    theirs = Path(builds.launches(builds.python, op, **jit)["file"]).read_bytes()
    (version,) = (one for one in builds.wheel.manifest.ops if one.name == op and one.gpu_arch)
    kernels = partial(sameness.kernels, builds.job, builds.nvcc)
    mine = sum((kernels(builds.wheel.files[path]) for path in version.libraries), Counter())
    assert mine
    assert mine == kernels(theirs)


def test_an_old_driver_is_named(builds, tmp_path):
    """The op has its real runtime here, and that asks the driver."""
    (tmp_path / "old.cpp").write_text(
        'extern "C" int cuDriverGetVersion(int *found) { return *found = 11080, 0; }'
    )
    old = builds.compile(
        tmp_path / "libcuda.so.1", *gpu_runtime.AS_THE_DRIVER, str(tmp_path / "old.cpp")
    )
    code = (
        "import sys, torch\nsys.modules['triton'] = None\n"
        "from deepspeed.ops.op_builder import QuantizerBuilder\n"
        "op = QuantizerBuilder().load()\n"
        "try: op.quantize(torch.empty(8, device='cuda'), 1, 8, op.Symmetric)\n"
        "except RuntimeError as error: print(error)\n"
    )
    major = builds.nvcc.partition(".")[0]
    wanted = f"driver for CUDA {major}.0 or newer. This node's is for CUDA 11.8."
    assert wanted in builds.run(builds.python, "-c", code, LD_PRELOAD=old)
