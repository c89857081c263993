"""The two everyday ways to the portable wheel: `opfactory install`, and a team's first index."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from opfactory import install
from opfactory.ds_prebuilt_ops.loading import gpu
from opfactory.verify import clean_room, execution
from support import real, servers, tools
from support.comparison import IN_CI, Comparison

TUTORIAL = tools.REPOSITORY / "docs/operate/first-index.md"


@pytest.fixture(scope="module")
def trainer(job, tmp_path_factory):
    return real.Trainer(tmp_path_factory.mktemp("user"), job).pip("install", "deepspeed==0.20.3")


@pytest.fixture
def user(trainer):
    return trainer.pip(
        "uninstall", "--yes", *(f"ds-prebuilt-ops{n}" for n in ("", "-bin", "-portable"))
    )


@pytest.mark.parametrize("cuda", ["cpu", pytest.param("as written", marks=pytest.mark.slow)])
def test_the_tutorials_lines(user, no_qemu, tmp_path, cuda):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", TUTORIAL.read_text())
    lines = [shlex.split(line, comments=True) for line in "".join(blocks).splitlines()]
    init, build, serve, *users = lines
    assert [init[:2], build[:2], serve[:2]] == [
        ["opfactory", n] for n in ("init", "build", "serve")
    ]
    # With no engine on it, the build is on the host.
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{no_qemu['PATH']}"}
    tools.run(*init, cwd=tmp_path, env=variables)
    matrix, release = tmp_path / "matrix.yaml", user.versions()["deepspeed"]
    matrix.write_text(re.sub("(?m)^deepspeed: .*", f"deepspeed: [{release}]", matrix.read_text()))
    if cuda == "cpu":
        matrix.write_text(re.sub("(?m)^cuda: .*", "cuda: cpu", matrix.read_text()))
    tools.run(*build, cwd=tmp_path, env=variables)
    with servers.process(8080, tools.need(serve[0]), *serve[1:], cwd=tmp_path):
        for words in users:
            said = user.run(*words).stdout
    assert said.endswith("No problem found.\n")
    assert "/ds_prebuilt_ops_portable/" in user.load("CPUAdamBuilder")["CPUAdamBuilder"]["load"]


def test_install_builds_it_once_and_verifies_it_on_the_users_own_stack(opfactory, user):
    def install(*arguments):
        return opfactory("install", user.python, *arguments)

    built = install("--rebuild")
    assert built.stdout.startswith("built and installed: the portable wheel\n")
    assert built.stdout.endswith("No problem found.\n")
    assert built.stderr.count("loading and running the ops") == 1
    assert "qemu" not in built.stderr
    assert "/ds_prebuilt_ops_portable/" in user.load("AsyncIOBuilder")["AsyncIOBuilder"]["load"]
    assert install("--ops", "cpu_adam").stdout.startswith("already installed")

    next(user.site.glob("ds_prebuilt_ops_portable/*/baseline/cpu_adam*.so")).write_bytes(b"bad")
    report = user.run("ds-prebuilt-ops", "doctor", status=1).stdout
    (fix,) = set(re.findall("fix: opfactory (.*)", report))
    repaired = opfactory(*fix.split(), env={"VIRTUAL_ENV": user.bin.parent, "CONDA_PREFIX": ""})
    assert repaired.stdout.startswith("installed from an earlier run")


def test_deepspeed_comes_with_its_ops_and_a_distributions_patch_costs_no_build(opfactory, user):
    user.pip("uninstall", "--yes", "deepspeed")
    said = opfactory("install", user.python, "--deepspeed", "0.20.3").stdout
    assert "Installed DeepSpeed 0.20.3" in said
    assert said.endswith("No problem found.\n")
    assert "torch" not in user.versions()  # It is still the one that a .pth file names.

    builder = user.site / "deepspeed/ops/op_builder/builder.py"
    stock = builder.read_text()
    patched = stock.replace("import distutils.", "import setuptools._distutils.")
    assert patched != stock
    builder.write_text(patched)
    kernel = (source := user.site / "deepspeed/ops/csrc/lion/cpu_lion.cpp").read_text()
    try:
        assert opfactory("install", user.python).stdout.startswith("already installed: the port")
        source.write_text(f"{kernel}// A fork's own builders run, with that patch.\n")
        rebuilt = opfactory("install", user.python, "--rebuild").stdout
        assert rebuilt.startswith("built and installed: the portable wheel\n")
        assert "/ds_prebuilt_ops_portable/" in user.load("AsyncIOBuilder")["AsyncIOBuilder"]["load"]
    finally:
        builder.write_text(stock)
        source.write_text(kernel)


def test_an_edited_kernel_is_compiled_alone_and_the_other_ops_stay(opfactory, user):
    def files():
        found = user.load("CPULionBuilder", "AsyncIOBuilder")
        return [found[name]["load"] for name in ("CPULionBuilder", "AsyncIOBuilder")]

    opfactory("install", user.python)
    before, source = files(), user.site / "deepspeed/ops/csrc/lion/cpu_lion.cpp"
    stock = source.read_text()
    try:
        for text in ("First edit", "Second edit"):
            source.write_text(stock.replace("DeepSpeed CPU Lion (C++)", text))
            built = opfactory("install", user.python)
            assert "building cpu_lion\n" in built.stderr
            assert built.stdout.startswith("built and installed: the portable wheel\n")
            lion, aio = files()
            assert (text.encode() in Path(lion).read_bytes(), aio) == (True, before[1])
        assert len(list(user.site.glob("ds_prebuilt_ops_portable/*/baseline/cpu_lion*"))) == 2
        assert opfactory("install", user.python).stdout.startswith("already installed")
    finally:
        source.write_text(stock)
    assert files() == before


@pytest.mark.slow
def test_a_fork_that_uses_more_of_torch_gets_an_exact_wheel_for_that_op(opfactory, user):
    opfactory("install", user.python)
    source = user.site / "deepspeed/ops/csrc/lion/cpu_lion.cpp"
    stock = source.read_text()
    source.write_text(f"{stock}\nat::Tensor more(at::Tensor x) {{ return x.mT(); }}\n")
    try:
        assert "the portable wheel will not do here" in opfactory("install", user.python).stderr
        found = user.load("CPULionBuilder", "CPUAdamBuilder")
    finally:
        source.write_text(stock)
    assert "/ds_prebuilt_ops_bin/" in found["CPULionBuilder"]["load"]
    assert "/ds_prebuilt_ops_portable/" in found["CPUAdamBuilder"]["load"]


@pytest.mark.slow
def test_under_signals_it_trains_with_nvme_offload_to_the_jits_bits(opfactory, user, job, tmp_path):
    opfactory("install", user.python)
    comparison, script = Comparison(job, tmp_path, *IN_CI), "signalled_training.py"
    (ours,) = comparison.bits(user.python, [], script).values()
    stock = clean_room.make(job, comparison.stack, tmp_path)
    (theirs,) = comparison.of_the_jit(stock, ["the job"], script, NO_SIGNALS=1).values()
    assert "/ds_prebuilt_ops_portable/" in ours["file"]
    assert "/test-jit/" in theirs["file"]
    assert ours["signals"] > 100
    assert ours["hashes"] == theirs["hashes"]


@pytest.mark.slow
def test_if_its_checks_fail_on_this_gpu_an_exact_wheel_is_built(job, tmp_path, monkeypatch):
    """There is no GPU here, so the portable op's outcome is replaced by a failure."""
    user = real.Trainer(tmp_path, job, "2.14.1", "13.0").pip("install", "deepspeed==0.20.3")
    selftest = execution.on_this_cpu

    def failing(job, wheel, *rest):
        failure = execution.CheckResult(
            "fused_lion", "", "baseline", "gpu", "failed", "wrong", False
        )
        return [failure] if wheel.manifest.target.is_portable else selftest(job, wheel, *rest)

    monkeypatch.setattr(gpu, "candidates", lambda: [gpu.Gpu("H100", (9, 0))])
    options = install.Options(ops=["fused_lion"])
    (wheel,) = install.install(job, str(user.python), options).wheels
    assert (wheel.manifest.target.kind, wheel.manifest.gpu_arch) == ("portable", ["9.0"])
    user.pip("uninstall", "--yes", "ds-prebuilt-ops-portable")
    monkeypatch.setattr(execution, "on_this_cpu", failing)
    (wheel,) = install.install(job, str(user.python), options).wheels
    assert wheel.manifest.target.torch == "2.14.1"
    assert "ds-prebuilt-ops-portable" not in user.versions()


@pytest.mark.slow
def test_a_wheelhouse_from_elsewhere_serves_a_machine_with_no_network(opfactory, user, tmp_path):
    offline = [tools.need("unshare"), "--net", *tools.AS_ROOT]
    command = [sys.executable, "-m", "opfactory", "install", user.python, "--ops", "cpu_adam"]
    variables = {"OPFACTORY_CACHE": tmp_path / "empty", "PIP_RETRIES": "0"}
    refusal = tools.run(*offline, *command, env=variables, status=1).stderr
    said = opfactory(*shlex.split(re.search("network: opfactory (.*)", refusal)[1]), cwd=tmp_path)
    user.run(*offline, *shlex.split(re.search("run: (.*)", said.stdout)[1]), cwd=tmp_path)
    assert user.run(*offline, "ds-prebuilt-ops", "doctor").stdout.endswith("No problem found.\n")
