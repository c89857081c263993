import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.wheelfile import read_wheel
from opfactory.provision import conda
from opfactory.verify import OpenWheel
from support import real, standins, tools


def test_the_quick_cell_is_built_verified_and_published(quick):
    python = "cp" + standins.PYTHON.replace(".", "")
    name = f"ds_prebuilt_ops_bin-1+ds.0.20.3.torch.2.13.0.cpu.1-{python}-{python}"
    assert quick.wheel.name == f"{name}-manylinux_2_28_{host_arch()}.whl"
    assert f"built: {quick.wheel.name}" in quick.result.stdout
    assert "compiling" in quick.result.stderr

    manifest = OpenWheel.read(quick.wheel).manifest
    files = {op.name: set(op.files) for op in manifest.ops}
    assert files == {"cpu_adam": set(manifest.instruction_sets), "deepspeed_shm_comm": {"baseline"}}
    assert any(package["name"].startswith("gxx_impl") for package in manifest.toolchain)
    assert len(manifest.source_sha256) == 64

    tools.need(f"qemu-{host_arch()}-static", f"qemu-{host_arch()}")
    record = json.loads(quick.wheel.with_suffix(".whl.json").read_text())
    checks = {(row["op"], row["instruction_set"]): row["checks"] for row in record["verified"]}
    everything = ["linked", "loaded", "run on a CPU", "run under emulation"]
    assert checks["cpu_adam", "baseline"] == everything


def test_auditwheel_agrees_with_the_tag(quick, tmp_path):
    # With no folder to search, it does not take this system's OpenMP runtime for torch's.
    command = [sys.executable, "-m", "auditwheel", "show", f"--ldpaths={tmp_path}", quick.wheel]
    shown = tools.run(*command).stdout
    # It cannot know that torch supplies its own libraries, so it only gives the symbols' verdict.
    verdict = re.search(r'constrains\s+the\s+platform\s+tag\s+to\s+"manylinux_2_(\d+)', shown)
    assert int(verdict[1]) <= 28


def test_the_index_carries_a_stock_deepspeed_that_knows_no_torch(quick):
    files = read_wheel(quick.folder / "dist/packages/deepspeed-0.20.3-py3-none-any.whl")
    assert b"'version': '0.0'" in files["deepspeed/git_version_info_installed.py"]
    assert not any(name.endswith(".so") for name in files)


def test_running_again_does_nothing(quick):
    again = quick.run(*real.QUICK)
    assert f"up to date: {quick.wheel.name}" in again.stdout
    assert "compiling" not in again.stderr


def test_other_inputs_under_a_published_revision_are_refused(quick, tmp_path):
    matrix = tmp_path / "matrix.yaml"
    matrix.write_text((quick.folder / "matrix.yaml").read_text().replace("shm_comm", "cpu_lion"))
    before = quick.wheel.read_bytes()
    refusal = quick.run("build", "--matrix", matrix, "--profile", "quick", status=1)
    assert "is now [cpu_adam, cpu_lion]" in refusal.stderr
    assert "Set `revision: 2`" in refusal.stderr
    assert quick.wheel.read_bytes() == before


@pytest.mark.slow
def test_the_factory_from_a_git_url_builds_the_same_bytes(
    quick, new_build, tree, no_qemu, cache, tmp_path
):
    """With a cache of its own, which has only the downloads."""
    real.commit_all(tree)
    own = real.cache_with_downloads(cache, tmp_path / "cache")
    second = new_build(f"git+{tree.as_uri()}", no_qemu | {"OPFACTORY_CACHE": own})
    assert "compiled cpu_adam_impl.cpp" in second.result.stderr
    assert "reused cpu_adam_impl.cpp" not in second.result.stderr
    assert second.wheel.read_bytes() == quick.wheel.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("version", ["3.10.4", "3.14"])
def test_the_factory_on_its_oldest_and_newest_python(quick, tree, job, version, tmp_path):
    python = conda.install(job, "test Python", [f"python {version}.*"]).path / "bin/python"
    factory = real.install_factory(tmp_path / "factory", tree, python)
    matrix = (quick.folder / "matrix.yaml").read_text()
    (tmp_path / "matrix.yaml").write_text(
        matrix.replace("python: current", f"python: {standins.PYTHON}")
    )
    shutil.copy(quick.folder / "matrix.lock", tmp_path)
    tools.run(factory, *real.QUICK, cwd=tmp_path, env={"OPFACTORY_CACHE": tmp_path / "cache"})
    assert real.wheel_in(tmp_path / "dist").files == OpenWheel.read(quick.wheel).files


def test_a_failed_cell_shows_the_error_and_the_others_go_on(quick, fork, tmp_path):
    for source in fork.glob("csrc/**/*.cpp"):
        source.write_text('#include "no_such_header.h"\n')
    (tmp_path / "matrix.yaml").write_text(
        "deepspeed: [{path: fork}, 0.20.3]\npython: current\ntorch: 2.13.0+cpu\n"
        "ops: [cpu_adam, shm_comm]\n"
    )
    out = shutil.copytree(quick.folder / "dist", tmp_path / "dist")
    flags = ["--matrix", tmp_path / "matrix.yaml", "--out", out, "--backend", "host"]
    result = quick.run("build", *flags, status=1)
    assert "fatal error: no_such_header.h" in result.stderr
    assert "Traceback" not in result.stderr
    log = Path(re.search(r"Log: (.*)", result.stderr)[1])
    (fork / "csrc").rename(fork / "elsewhere")  # So that the next try fails sooner, and otherwise.
    assert str(log) not in quick.run("build", *flags, status=1).stderr
    assert "no_such_header.h" in log.read_text()
    assert "1 of 2 cells failed" in result.stderr
    assert f"up to date: {quick.wheel.name}" in result.stdout
    assert len(list(out.glob("packages/ds_prebuilt_ops_bin-*.whl"))) == 1


def test_after_fetch_a_build_needs_no_network(quick, no_qemu):
    assert "toolchains/gcc" in (quick.folder / "matrix.lock").read_text()
    assert "fetched: " in quick.run("fetch", *real.QUICK[1:]).stdout
    no_network = [tools.need("unshare"), "--net", *tools.AS_ROOT]
    command = [quick.factory, *real.QUICK, "--offline", "--out", "offline"]
    tools.run(*no_network, *command, cwd=quick.folder, env=no_qemu)
    assert real.wheel_in(quick.folder / "offline").files == OpenWheel.read(quick.wheel).files


def test_the_bill_of_materials_names_sources_and_compilers_by_hash(quick):
    wheel = OpenWheel.read(quick.wheel)
    (bill,) = (json.loads(data) for name, data in wheel.files.items() if "-info/sboms/" in name)
    assert (bill["bomFormat"], bill["metadata"]["component"]["name"]) == (
        "CycloneDX",
        "ds-prebuilt-ops-bin",
    )
    deepspeed, torch = bill["components"]
    assert deepspeed["hashes"][0]["content"] == wheel.manifest.source_sha256
    assert torch["purl"] == "pkg:pypi/torch@2.13.0%2Bcpu"
    assert any(
        tool["name"].startswith("gxx_impl") for tool in bill["metadata"]["tools"]["components"]
    )


def test_a_torch_that_is_hidden_from_the_recipes_gives_the_same_wheel(
    quick, recipes, no_qemu, tmp_path
):
    others = [release for release in recipes.torch.releases if "2.13.0" not in release.versions]
    table = recipes.torch.model_copy(update={"releases": others})
    (tmp_path / "torch.yaml").write_text(table.model_dump_json())
    shutil.copy(quick.folder / "matrix.yaml", tmp_path)
    flags = ["--matrix", tmp_path / "matrix.yaml", "--profile", "quick"]
    hidden = {**no_qemu, "OPFACTORY_RECIPES": tmp_path}
    assert "the recipes lack torch 2.13.0" in quick.run("plan", *flags, env=hidden).stdout
    flags += ["--backend", "host", "--out", tmp_path / "dist"]
    quick.run("build", *flags, env=hidden)
    assert (tmp_path / "dist/packages" / quick.wheel.name).read_bytes() == quick.wheel.read_bytes()
    assert "up to date" in quick.run("build", *flags, "--offline", env=hidden).stdout


def test_the_manuals_program_plans_builds_and_publishes(quick, no_qemu, tmp_path):
    page = (tools.REPOSITORY / "docs/reference/python.md").read_text()
    shutil.copy(quick.folder / "matrix.yaml", tmp_path)
    code = re.search(r"(?s)```python\n(.*?)```", page)[1]
    ran = tools.run(quick.factory.with_name("python"), "-c", code, cwd=tmp_path, env=no_qemu)
    assert ran.stdout.splitlines()[-1] == f"{quick.wheel.name} True"
    assert real.wheel_in(tmp_path / "dist").path.read_bytes() == quick.wheel.read_bytes()
