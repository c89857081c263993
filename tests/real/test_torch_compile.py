"""DeepSpeed's own uses of torch.compile, in a release that has it in both Muon and MoE gating."""

import pytest

from opfactory.ds_prebuilt_ops import __version__
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel
from support import real, tools

SCRIPT = tools.SUPPORT / "compiled_by_deepspeed.py"
NO_COMPILER = {"CXX": "no-such-compiler"}


@pytest.fixture(scope="module")
def user(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("muon")
    loader = write_loader_wheel(folder, __version__)
    return real.Trainer(folder, job).pip("install", "deepspeed==0.19.6", loader)


@pytest.fixture(scope="module")
def eager(user):
    return user.train(SCRIPT, env=NO_COMPILER)


def test_without_a_compiler_they_train_eagerly_with_one_notice(eager):
    for losses in eager.result.values():
        assert losses[-1] < losses[0] * 0.9
    assert eager.compilers == set()
    assert eager.log.count("run eagerly") == 1


@pytest.mark.slow
def test_with_a_compiler_they_are_compiled_and_give_the_same_losses(user, eager, tmp_path):
    compiled = user.train(SCRIPT, calls="execve", env={"TORCHINDUCTOR_CACHE_DIR": tmp_path})
    assert "cc1plus" in compiled.compilers
    assert "run eagerly" not in compiled.log
    assert compiled.result["moe"] == pytest.approx(eager.result["moe"], rel=1e-5)
    # Muon iterates in bf16, which Inductor rounds at other points.
    assert compiled.result["muon"] == pytest.approx(eager.result["muon"], rel=1e-2)


def test_the_import_spares_inductor_and_the_users_own_compile_is_untouched(user):
    code = (
        "import sys, torch; stock = torch.compile; import deepspeed\n"
        "import deepspeed.runtime.zero.muon.original_muon\n"
        "print('torch._inductor.compile_fx' in sys.modules, torch.compile is stock)\n"
        "torch.compile(lambda x: x * 2 + 1)(torch.ones(3))"
    )
    result = user.code(code, env=NO_COMPILER, status=1)
    assert result.stdout.splitlines()[-1] == "False True"
    assert "InvalidCxxCompiler" in result.stderr
