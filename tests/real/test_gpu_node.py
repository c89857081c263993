"""Each command on a staged GPU node, with a real CUDA torch. No GPU runs anything here."""

import json
import re
import shutil
import sys

import pytest

from support import real, tools
from support.gpu_node import Stage

pytestmark = pytest.mark.slow

ON_THE_GPU = ["FusedAdamBuilder", "FusedLambBuilder", "FusedLionBuilder", "QuantizerBuilder"]
ON_THE_HOST = ["AsyncIOBuilder", "CPUAdagradBuilder", "CPUAdamBuilder", "CPULionBuilder"]
ON_THE_HOST += ["PinMemoryBuilder", "UtilsBuilder"]
NODES = {
    "matching": {"gpus": "9.0"},
    "other": {"gpus": "7.5"},
    "two kinds": {"gpus": "7.5 9.0"},
    "newer": {"gpus": "12.0"},
    "old driver": {"gpus": "9.0", "driver": 11080},
    "name in bytes": {"gpus": "9.0", "name": r"\370\225"},
}


@pytest.fixture(scope="module")
def nodes(job, tmp_path_factory):
    stage = Stage(job, tmp_path_factory.mktemp("stage"), "13.0")
    return {name: stage.node(**settings) for name, settings in NODES.items()}


@pytest.fixture(scope="module")
def factory(nodes, cache, no_qemu, tmp_path_factory):
    """Its cache is its own, since the ops that it links have the stand-in for their runtime."""
    own = real.cache_with_downloads(cache, tmp_path_factory.mktemp("node") / "cache")
    (own / "objects").symlink_to(cache.folder("test-node-objects"))
    shutil.rmtree(own / "objects/results", ignore_errors=True)

    def run(node, *arguments, **options):
        command = [*nodes[node], sys.executable, "-m", "opfactory", *arguments]
        return tools.run(*command, env={"OPFACTORY_CACHE": own, **no_qemu}, **options)

    return run


@pytest.fixture(scope="module")
def trainer(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    return real.Trainer(folder, job, "2.14.1", "13.0").pip("install", "deepspeed==0.20.3")


@pytest.fixture(scope="module")
def wheelhouse(factory, trainer, tmp_path_factory):
    """All training ops for an H100, from a login node with a T4."""
    folder = tmp_path_factory.mktemp("wheelhouse")
    said = factory("other", "install", trainer.python, "--gpu-arch=H100", "--wheelhouse", folder)
    assert said.stdout.startswith("built and installed: the portable wheel")
    assert said.stdout.endswith("No problem found.\n")
    return folder


@pytest.fixture
def user(trainer, wheelhouse):
    return trainer.pip("install", "--no-index", "--force-reinstall", *wheelhouse.glob("*.whl"))


def loads(user, node, **variables):
    script = tools.SUPPORT / "load_ops.py"
    variables |= {"DS_ACCELERATOR": "cuda"}
    ran = user.run(*node, user.python, script, *ON_THE_GPU, *ON_THE_HOST, env=variables)
    found = json.loads(ran.stdout.splitlines()[-1])
    assert all("/ds_prebuilt_ops_portable/" in found[name]["load"] for name in ON_THE_HOST)
    return [found[name] for name in ON_THE_GPU]


def problems(user, node, **variables):
    report = user.run(*node, "ds-prebuilt-ops", "doctor", "--json", env=variables, status=None)
    findings = json.loads(report.stdout)["findings"]
    return "\n".join(row["text"] for row in findings if row["level"] == "problem")


def selftest(user, node):
    report = user.run(*node, "ds-prebuilt-ops", "selftest", "--json", status=None).stdout
    return json.loads(report.splitlines()[-1])


@pytest.mark.parametrize("node", ["matching", "name in bytes"])
def test_a_matching_gpu_gets_every_op(user, nodes, node):
    for found in loads(user, nodes[node]):
        assert "/ds_prebuilt_ops_portable/" in found["load"]
        assert found["compatible"]
    assert problems(user, nodes[node]) == ""
    results = selftest(user, nodes[node])["results"]
    on_the_gpu = {row["op"]: row["status"] for row in results if row["device"] == "gpu"}
    # The stand-in runs no other kernel, and the check must notice that.
    assert (on_the_gpu["fused_lion"], on_the_gpu["fused_adam"]) == ("ran", "failed")


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("other", "neither machine code nor PTX for Stand-in 0 (compute capability 7.5)"),
        ("newer", "(compute capability 12.0)"),
        ("old driver", "driver for CUDA 12.0 or newer. This node's is for CUDA 11.8"),
    ],
)
def test_where_a_job_is_refused_no_check_passes(user, nodes, node, cause):
    cause = re.compile(re.escape(cause).replace(r"Stand\-in\ 0", r"Stand-in( 0)?"))
    for found in loads(user, nodes[node]):
        assert cause.search(found["load"])
        assert not found["compatible"]
    assert cause.search(problems(user, nodes[node]))
    assert not selftest(user, nodes[node])["ok"]


def test_with_an_old_driver_fallback_falls_back(user, nodes):
    command = [*nodes["old driver"], user.python, tools.SUPPORT / "load_ops.py", ON_THE_GPU[0]]
    variables = {"DS_ACCELERATOR": "cuda", "DS_PREBUILT_OPS": "fallback"}
    said = user.run(*command, env=variables, status=None).stderr  # It may find no nvcc.
    assert re.search("will compile fused_adam. .* This node's is for CUDA 11.8", said)


def test_of_two_kinds_only_the_one_without_code_is_a_problem(user, nodes):
    node = nodes["two kinds"]
    assert "(compute capability 7.5)" in problems(user, node)
    assert problems(user, node, CUDA_VISIBLE_DEVICES="GPU-1abc") == ""
    for found in loads(user, node, CUDA_VISIBLE_DEVICES="GPU-1abc"):
        assert "/ds_prebuilt_ops_portable/" in found["load"]
    for found in loads(user, node, CUDA_VISIBLE_DEVICES="GPU-0abc"):
        assert "neither machine code nor PTX" in found["load"]


@pytest.mark.parametrize("node", ["matching", "two kinds", "newer", "old driver"])
def test_install_checks_the_ops_only_on_a_gpu_that_they_are_for(factory, trainer, node):
    trainer.pip("uninstall", "--yes", "ds-prebuilt-ops-portable")
    arguments = ["--gpu-arch=H100", "--ops=fused_lion", "--rebuild"]
    said = factory(node, "install", trainer.python, *arguments)
    assert said.stdout.startswith("built and installed: the portable wheel")
    has_h100 = node in ("matching", "two kinds")
    assert ("(compute capability 9.0) has machine code" in said.stdout) == has_h100


def test_install_takes_the_gpus_in_sight(factory, trainer):
    trainer.pip("uninstall", "--yes", "ds-prebuilt-ops-portable")
    said = factory("two kinds", "install", trainer.python, "--ops=fused_lion").stdout
    assert "portable, GPU 7.5 9.0: fused_lion" in said


def test_build_verify_and_publish_pass_on_every_node(factory, tmp_path):
    cell = {"deepspeed": "0.20.3", "python": "any", "torch": "any", "cuda": "12.8"}
    (tmp_path / "matrix.yaml").write_text(json.dumps(cell | {"gpu_arch": 9.0, "ops": "fused_lion"}))
    for node in ("other", "matching", "two kinds", "newer", "old driver"):
        factory(node, "build", "--matrix", "--backend=host", "--out", node, cwd=tmp_path)
    wheel = real.wheel_in(tmp_path / "other").path
    wheel.with_name(f"{wheel.name}.json").unlink()
    factory("other", "verify", wheel)
    factory("other", "publish", wheel, "--to", tmp_path / "published")
    assert real.wheel_in(tmp_path / "published").path.name == wheel.name
