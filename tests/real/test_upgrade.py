"""An index that the release cd38117 built, in the hands of today's factory."""

import shutil

import pytest

from opfactory.ds_prebuilt_ops import __version__
from support import real, tools


@pytest.mark.slow  # It compiles a cell, and needs this repository's history.
def test_old_pins_install_old_wheels_load_and_nothing_is_built_again(
    opfactory, job, no_qemu, tmp_path
):
    old, team = tmp_path / "old", tmp_path / "team"
    tools.run(tools.need("git"), "clone", "--quiet", tools.REPOSITORY, old)
    tools.run("git", "checkout", "--quiet", "cd38117", cwd=old)
    team.mkdir()
    shutil.copy(old / "matrix.yaml", team)
    built = opfactory(*real.QUICK, cwd=team, env={**no_qemu, "PYTHONPATH": old / "builder"})
    index = ["--index-url", (team / "dist/simple").as_uri()]
    user = real.Trainer(tmp_path, job).pip("install", "deepspeed==0.20.3").install_as_printed(built)
    ours = [f"{name}=={version}" for name, version in user.versions().items() if "prebuilt" in name]
    assert "ds-prebuilt-ops==0.1.0.post1" in ours

    opfactory("reindex", cwd=team)
    user.pip("install", "--force-reinstall", "--no-deps", *index, *ours)
    assert opfactory(*real.QUICK, cwd=team).stdout.startswith("up to date: ")
    opfactory("status", "--check", cwd=team)
    user.pip("uninstall", "--yes", "ds-prebuilt-ops", "ds-prebuilt-ops-bin")
    user.pip("install", *index, *ours)
    assert "/ds_prebuilt_ops_bin/" in user.load("CPUAdamBuilder")["CPUAdamBuilder"]["load"]

    user.pip("install", *index, "--upgrade", "ds-prebuilt-ops")
    assert user.versions()["ds-prebuilt-ops"].startswith(__version__)
    assert "/ds_prebuilt_ops_bin/" in user.load("CPUAdamBuilder")["CPUAdamBuilder"]["load"]
    with (user.site / "deepspeed/ops/csrc/includes/cpu_adam.h").open("a") as header:
        header.write("// edited\n")
    assert "op sources" in user.load("CPUAdamBuilder")["CPUAdamBuilder"]["load"]
