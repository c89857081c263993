"""The newest DeepSpeed and torch that pip finds, so that a release which breaks us is noticed."""

import pytest

from support import real

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["portable", "exact"])
def test_the_newest_releases_get_their_ops_and_train(opfactory, job, tmp_path, kind):
    user = real.Trainer(tmp_path, job)
    (user.site / "torch.pth").unlink()
    user.pip("install", "--upgrade", "torch", "deepspeed")
    flags = ["--gpu-arch", "H100", *(["--exact"] if kind == "exact" else [])]
    said = opfactory("install", user.python, *flags).stdout
    assert ("the portable wheel" in said.splitlines()[0]) == (kind == "portable")
    run = user.train(env={"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"})
    assert "/ds_prebuilt_ops_" in run.result["op"]
    assert run.compilers == set()
