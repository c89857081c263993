"""`opfactory install`, for a user who has the quick cell's torch and DeepSpeed."""

import re

import pytest

from support import real

OPS = ["--ops", "cpu_adam,shm_comm"]


@pytest.fixture(scope="module")
def user(job, tmp_path_factory):
    user = real.Trainer(tmp_path_factory.mktemp("one-person"), job)
    return user.pip("install", "deepspeed==0.20.3")


@pytest.fixture
def install(user, quick, no_qemu):
    """Start from an environment without the ops, and end with nothing else changed."""
    user.pip("uninstall", "--yes", "ds-prebuilt-ops", "ds-prebuilt-ops-bin")
    before = user.versions()
    variables = {**no_qemu, "VIRTUAL_ENV": user.bin.parent, "CONDA_PREFIX": ""}
    yield lambda *arguments, **options: quick.run("install", *arguments, env=variables, **options)
    assert before.items() <= user.versions().items()
    assert set(user.versions()) - set(before) <= {"ds-prebuilt-ops", "ds-prebuilt-ops-bin"}


def test_it_builds_the_ordinary_cell_once_and_ends_with_doctor(install, user, quick, tmp_path):
    built = install(*OPS)
    assert built.stdout.startswith("built and installed: 1+ds.0.20.3.torch.2.13.0.cpu.1\n")
    assert built.stdout.endswith("No problem found.\n")
    assert "downloading torch" not in built.stderr
    assert "/ds_prebuilt_ops_bin/" in user.load("CPUAdamBuilder")["CPUAdamBuilder"]["load"]

    kept = re.search(r"opfactory publish (\S+) --to", built.stdout)[1]
    published = quick.run("publish", kept, "--to", tmp_path)
    assert "loading and running" not in published.stderr
    assert real.wheel_in(tmp_path).path.read_bytes() == quick.wheel.read_bytes()

    assert install("--ops", "cpu_adam").stdout.startswith("already installed")
    next(user.site.glob("ds_prebuilt_ops_bin/*/baseline/cpu_adam*.so")).write_bytes(b"damaged")
    assert install(*OPS).stdout.startswith("installed from an earlier run")


def test_it_takes_the_teams_wheel_and_says_what_that_lacks(install, quick):
    result = install("--index-url", (quick.folder / "dist/simple").as_uri())
    assert result.stdout.startswith("installed from the index")
    assert "The index's wheel lacks async_io" in result.stdout
    assert "compiling" not in result.stderr


@pytest.mark.parametrize(
    ("op", "message"), [("fused_lamb", "only for CUDA"), ("cpu_adma", "Did you mean 'cpu_adam'?")]
)
def test_an_op_that_cannot_be_had_is_refused_before_any_build(install, op, message):
    assert message in install("--ops", op, status=2).stderr
