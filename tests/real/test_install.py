"""`opfactory install` and exact wheels, for a user who has the quick cell's torch and DeepSpeed."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from opfactory import matrix
from opfactory.cell import Installed, Release
from opfactory.install.requirement import Options, WheelRequirement
from opfactory.provision import existing
from support import real, tiny

OPS = ["--ops", "cpu_adam,shm_comm", "--exact"]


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

    def run(*arguments, env=None, **options):
        return quick.run("install", *arguments, env=variables | (env or {}), **options)

    yield run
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
    assert "qemu" not in built.stderr
    assert "qemu" in published.stderr
    assert real.wheel_in(tmp_path).path.read_bytes() == quick.wheel.read_bytes()

    assert install("--ops", "cpu_adam").stdout.startswith("already installed")
    next(user.site.glob("ds_prebuilt_ops_bin/*/baseline/cpu_adam*.so")).write_bytes(b"damaged")
    assert install(*OPS).stdout.startswith("installed from an earlier run")


def test_it_takes_the_teams_wheel_and_says_what_that_lacks(install, quick, tmp_path):
    # A portable wheel that another test has left in the cache would supply what is lacking.
    empty = {"OPFACTORY_CACHE": tmp_path}
    result = install("--index-url", (quick.folder / "dist/simple").as_uri(), env=empty)
    assert result.stdout.startswith("installed from the index")
    assert "The index's wheel lacks async_io" in result.stdout
    assert "compiling" not in result.stderr


@pytest.mark.parametrize(
    ("op", "message"), [("fused_lamb", "only for CUDA"), ("cpu_adma", "Did you mean 'cpu_adam'?")]
)
def test_an_op_that_cannot_be_had_is_refused_before_any_build(install, op, message):
    assert message in install("--ops", op, status=2).stderr


@pytest.mark.slow
def test_a_faulty_wheel_is_replaced(install, user, quick):
    install("--exact", "--index-url", (quick.folder / "dist/simple").as_uri())
    path = user.site / "ds_prebuilt_ops_bin/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["inputs"]["factory"]
    path.write_text(json.dumps(manifest))
    assert install(*OPS).stdout.endswith("No problem found.\n")
    assert "factory" in json.loads(path.read_text())["inputs"]


@pytest.mark.slow
def test_a_change_to_the_recipes_or_to_a_builders_flags_is_built(opfactory, job, no_qemu, tmp_path):
    fork = tiny.write_fork(job, tmp_path / "fork")
    user = real.Trainer(tmp_path, job).pip("install", "deepspeed==0.20.3")
    shutil.copytree(fork / "csrc/tiny", user.site / "deepspeed/ops/csrc/tiny")
    builder = Path(
        shutil.copy(
            fork / "op_builder/cpu/fused_adam.py", user.site / "deepspeed/ops/op_builder/cpu"
        )
    )

    def install():
        variables = no_qemu | {"OPFACTORY_RECIPES": tmp_path}
        said = opfactory("install", user.python, "--ops", "tiny", env=variables).stdout
        return said, next(user.site.glob("ds_prebuilt_ops_bin/*/*/tiny_op.so")).read_bytes()

    _, first = install()
    (tmp_path / "fixes.add.yaml").write_text("fixes: [{ops: [tiny], add_flags: [-O0]}]")
    _, second = install()
    builder.write_text(
        builder.read_text() + "\n    def extra_ldflags(self): return ['-Wl,-z,now']\n"
    )
    said, third = install()
    assert len({first, second, third}) == 3
    assert "op_builder was changed" not in said
    assert install()[0].startswith("already installed")


def test_a_torch_with_a_changed_header_gets_no_wheel_that_was_built_without(job, user, quick):
    found = existing.inspect(job, str(user.python), "the user's Python")
    changed = replace(found, has_released_torch=False, torch_sha256="0" * 64)
    released = real.wheel_in(quick.folder / "dist").manifest
    private = replace(
        released,
        cell=replace(released.target, torch_fingerprint=found.torch.fingerprint),
        inputs=released.inputs | {"torch": found.torch_sha256[:12]},
    )
    for environment, fits in ((found, True), (changed, False)):
        requirement = WheelRequirement(job, environment, Options(), {}, SimpleNamespace(chosen=[]))
        assert [requirement.fits(manifest) for manifest in (released, private)] == [fits, fits]


def test_a_release_whose_builders_alone_were_edited_is_a_fork(job, user):
    def origin():
        found = existing.inspect(job, str(user.python), "the user's Python")
        cell = matrix.lone_cell(existing.axes(found), [], ["cpu_adam"], 1, job.recipes)
        cell = existing.with_origins(job, cell, found, only_there=False)
        assert not cell.torch_origin.is_private
        return cell.deepspeed

    assert origin() == Release("0.20.3")
    builder = user.site / "deepspeed/ops/op_builder/cpu/builder.py"  # A CPU torch uses no other.
    text = builder.read_text()
    builder.write_text(text.replace("-O3", "-O1"))
    try:
        assert origin() == Installed("0.20.3", None)
    finally:
        builder.write_text(text)
