"""One CUDA op for one GPU, on an old DeepSpeed and a torch whose Triton starts its driver early."""

import re

import pytest

from opfactory.cell import host_arch
from support import real, tools

# For aarch64, PyPI has a CUDA torch only from 2.11 on.
TORCH, CUDA = ("2.7.1", "12.6") if host_arch() == "x86_64" else ("2.11.0", "13.0")
CELL = {"deepspeed": "0.16.9", "torch": TORCH, "cuda": "pypi", "ops": "fused_lamb"}


@pytest.fixture(scope="module")
def built(opfactory, no_qemu, tmp_path_factory):
    def without_qemu(*arguments, **options):
        return opfactory(*arguments, env=no_qemu, **options)

    return real.build(without_qemu, tmp_path_factory.mktemp("small"), gpu_arch="H100", **CELL)


@pytest.fixture(scope="module")
def user(built, job, tmp_path_factory):
    user = real.Trainer(tmp_path_factory.mktemp("small-user"), job, TORCH, CUDA)
    return user.pip("install", "deepspeed==0.16.9").install_as_printed(built)


def test_it_has_device_code_and_loads_without_a_driver(built):
    (op,) = built.wheel.manifest.ops
    assert (built.wheel.manifest.cell.cuda, op.name, op.gpu_arch) == (CUDA, "fused_lamb", ["9.0"])
    assert "loaded" in built.checks["fused_lamb", "baseline"]


@pytest.mark.parametrize(("gpus", "supported"), [(["9.0"], True), (["7.0"], False), ([], False)])
def test_importing_deepspeed_starts_no_program_or_driver(user, nvml, gpus, supported):
    code = (
        "import json, deepspeed, torch, triton\n"
        "print(json.dumps({'triton': deepspeed.get_accelerator().is_triton_supported(),"
        " 'cuda': torch.cuda.is_initialized()}))"
    )
    variables = {**nvml(*gpus), "DS_ACCELERATOR": "cuda", "CUDA_VISIBLE_DEVICES": "0" * len(gpus)}
    run = user.traced(user.python, "-c", code, env=variables)
    assert run.result == {"triton": supported, "cuda": False}
    assert not run.compilers | (run.programs & {"df", "ldconfig"})
    assert not (user.home / ".triton").exists()


def test_a_user_id_with_no_name_can_import_deepspeed(user):
    nameless = [tools.need("unshare"), "--map-user=54321", user.python, "-c"]
    code = "import deepspeed; from torch._inductor.runtime.runtime_utils import cache_dir as c; c()"
    user.run(*nameless, code)
    if TORCH == "2.7.1":
        stock = user.run(*nameless, code, env={"DS_PREBUILT_OPS": "off"}, status=1)
        assert "54321" in stock.stderr


def test_install_builds_for_the_gpus_in_sight_and_no_index_takes_that(
    user, opfactory, no_qemu, nvml, tmp_path
):
    user.pip("uninstall", "--yes", "ds-prebuilt-ops-bin")
    result = opfactory(
        "install", user.python, "--ops=fused_lamb", "--exact", env=no_qemu | nvml("9.0")
    )
    assert re.match(r"built and installed: 1\+ds\.0\.16\.9\.torch\S+\.0\n", result.stdout)
    assert "only for the GPU architectures 9.0" in result.stdout
    assert "has machine code: the ops and torch" in result.stdout
    assert "compiled " not in result.stderr  # The matrix's build left the very same objects.

    elsewhere = user.load("FusedLambBuilder", env={**nvml("8.0"), "DS_ACCELERATOR": "cuda"})
    assert "opfactory install --gpu-arch 8.0" in str(elsewhere)
