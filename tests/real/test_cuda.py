"""The CUDA cell of matrix.yaml, built and checked on a machine that need not have a GPU."""

import io
import os
import shutil
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from opfactory import pipeline
from opfactory.cell import Release, host_arch
from opfactory.project.extraction import SourceFile
from opfactory.project.flags import reproducible_flags
from opfactory.provision import deepspeed, stack, toolchain
from opfactory.verify import VerificationError
from support import real, tools
from support.damage import altered

pytestmark = pytest.mark.slow

FUSED_ADAM = "ds_prebuilt_ops_bin/cuda/baseline/fused_adam_op.so"


@pytest.fixture(scope="module")
def built(opfactory, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    shutil.copy(tools.REPOSITORY / "matrix.yaml", folder)
    result = opfactory("build", "--matrix", "--profile", "cuda", "--backend", "host", cwd=folder)
    result.wheel = real.wheel_in(folder / "dist")
    return result


@pytest.fixture(scope="module")
def user(built, job, tmp_path_factory):
    trainer = real.Trainer(tmp_path_factory.mktemp("cuda-user"), job, "2.14.1", "13.0")
    return trainer.pip("install", "deepspeed==0.20.3").install_as_printed(built)


def test_there_is_machine_code_for_all_that_torch_has_and_ptx_for_the_newest(built, user):
    flags = user.code("import torch; print(torch._C._cuda_getArchFlags())").stdout.split()
    torchs = [f"{flag[3:-1]}.{flag[-1]}" for flag in flags if flag.startswith("sm_")]
    (op,) = (op for op in built.wheel.manifest.ops if op.gpu_arch)
    assert (op.name, op.gpu_arch) == ("fused_adam", [*torchs[:-1], f"{torchs[-1]}+PTX"])


def test_a_claim_of_other_architectures_is_rejected(built, job, tmp_path):
    ops = [replace(op, gpu_arch=op.gpu_arch and ["8.9+PTX"]) for op in built.wheel.manifest.ops]
    with pytest.raises(
        VerificationError, match=r"(?s)has machine code for.*has PTX for.*claims 8.9"
    ):
        pipeline.verify_wheel(job, altered(built.wheel, tmp_path, ops=ops))


def test_each_accelerator_gets_its_own_op_and_cuda_stays_uninitialised(user, nvml):
    def fused_adam(accelerator, **variables):
        found = user.load("FusedAdamBuilder", env={"DS_ACCELERATOR": accelerator, **variables})
        assert found["cuda_initialised"] is False
        return found["FusedAdamBuilder"]["load"]

    assert fused_adam("cuda", **nvml("9.0")).endswith(FUSED_ADAM)
    assert "ds_prebuilt_ops_bin/cpu/" in fused_adam("cpu")
    assert "neither machine code nor PTX" in fused_adam("cuda", **nvml("7.0"))


def test_the_same_wheel_trains_on_a_node_without_a_gpu(user):
    # The cell has no shm_comm. DeepSpeed then uses gloo.
    run = user.train(env={"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"})
    assert "/ds_prebuilt_ops_bin/" in run.result["op"]
    assert run.compilers == set()


def test_fused_adams_machine_code_is_that_of_deepspeeds_own_build(built, job, tmp_path):
    manifest = built.wheel.manifest
    source = deepspeed.fetch(job, Release(manifest.cell.deepspeed))
    installed = stack.install(job, source, manifest.cell)
    tools_ = toolchain.install(job, toolchain.specs(job.recipes, "13.0", host_arch()), host_arch())
    gcc, cuda = (tools_.prefixes[role].path for role in ("gcc", "cuda"))
    home = cuda / "targets" / job.recipes.toolchain.machines[host_arch()].cuda_target
    source.copy_to(tmp_path / "source")
    variables = {
        "PATH": os.pathsep.join([str(gcc / "bin"), os.defpath]),
        "PYTHONPATH": installed.torch.parent,
        "CC": f"{toolchain.triple(host_arch())}-gcc",
        "CXX": f"{toolchain.triple(host_arch())}-g++",
        "CPATH": os.pathsep.join(map(str, [home / "include", *installed.cuda_headers])),
        "LIBRARY_PATH": home / "lib",
        "CUDA_HOME": cuda,
        "DS_ACCELERATOR": "cuda",
        "DS_BUILD_FUSED_ADAM": "1",
        "TORCH_CUDA_ARCH_LIST": ";".join(manifest.gpu_arch),
    }
    tools.run(installed.python, "setup.py", "build_ext", base=variables, cwd=tmp_path / "source")
    (theirs,) = tmp_path.glob("source/build/**/fused_adam_op*.so")

    def kernels(name, library):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "op.so").write_bytes(library)
        tools.run(cuda / "bin/cuobjdump", "-xelf", "all", "op.so", cwd=folder)
        return {
            cubin.suffixes[-2]: sorted(
                section.data()
                for section in ELFFile(io.BytesIO(cubin.read_bytes())).iter_sections()
                if section.name.startswith(".text.")
            )
            for cubin in folder.glob("*.cubin")
        }

    ours = kernels("ours", built.wheel.files[FUSED_ADAM])
    assert len(ours) == len(manifest.gpu_arch)
    assert all(ours.values())
    assert ours == kernels("theirs", theirs.read_bytes())


@pytest.mark.parametrize("cuda", ["12.1", "12.2", "12.4", "13.0"])
def test_device_code_is_the_same_in_another_folder_at_another_time(cuda, job, tmp_path):
    prefixes = toolchain.install(job, toolchain.specs(job.recipes, cuda, host_arch()), host_arch())
    gcc, home = (prefixes.prefixes[role].path for role in ("gcc", "cuda"))
    cxx = gcc / f"bin/{toolchain.triple(host_arch())}-g++"
    # Private names, and no public one for nvcc to derive them from.
    code = (
        "namespace { __global__ void kernel(float *x) { *x = 1; } }\n"
        "template <class T> void launch(T *x) { kernel<<<1, 1>>>(x); }\n"
        "template void launch(float *);\n"
    )

    def library(name, flags):
        folder = tmp_path / name
        shutil.copytree(job.recipes.native, folder / "native")
        (folder / "op.cu").write_text(code)
        compile_ = [home / "bin/nvcc", "-ccbin", cxx, "-Xcompiler=-fPIC", *flags, "-c", "op.cu"]
        tools.run(*compile_, cwd=folder)
        tools.run(cxx, "-shared", "-s", "-o", "op.so", "op.o", cwd=folder)
        return (folder / "op.so").read_bytes()

    ours = reproducible_flags(SourceFile("op.cu", ()))
    assert library("one", ours) == library("other", ours)
    assert library("plain-one", []) != library("plain-other", [])
