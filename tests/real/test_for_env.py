import pytest

from support import real

pytestmark = pytest.mark.slow


def test_a_wheel_for_an_editable_fork_fits_only_that_fork(opfactory, job, fork, tmp_path):
    kernel = fork / "csrc/cpu/adam/fused_adam.cpp"
    kernel.write_text(kernel.read_text().replace("Compute and apply", "The fork's way to apply"))
    user = real.Trainer(tmp_path, job).pip("install", "--editable", fork)
    flags = ["--for-env", user.python, "--ops", "fused_adam", "--out", tmp_path / "dist"]
    built = opfactory("build", *flags)
    name = real.wheel_in(tmp_path / "dist").path.name
    assert ".fork.x" in name
    assert ".build.x" in name
    assert "up to date" in opfactory("build", *flags).stdout

    user.install_as_printed(built)
    load = "from deepspeed.ops.op_builder import FusedAdamBuilder as B; op = B().load()"
    shown = user.code(f"{load}; print(op.__file__, op.multi_tensor_adam.__doc__)").stdout
    assert "/ds_prebuilt_ops_bin/" in shown
    assert "The fork's way" in shown

    kernel.write_text(kernel.read_text() + "// edited\n")
    assert str(kernel.name) in user.code(load, status=1).stderr
