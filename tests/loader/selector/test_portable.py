"""Installing from an index that has a portable wheel, alone or beside exact ones."""

import json
from dataclasses import replace

import pytest

from opfactory.index import open_static
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel
from support import servers, standins, tools
from support.standins import PORTABLE_TARGET, target

BINARY, PORTABLE = "ds-prebuilt-ops-bin", "ds-prebuilt-ops-portable"


@pytest.fixture
def publish(job, tmp_path, cpu_probe):
    (wheels := tmp_path / "wheels").mkdir()
    standins.write_upstream(wheels)

    def publish(*arguments):
        wheel = standins.binary(wheels, *arguments, probe=cpu_probe)
        publish_wheel(job, OpenWheel.read(wheel), open_static(str(tmp_path / "index")))
        return ["--index-url", (tmp_path / "index/simple").as_uri()]

    return publish


def has_only_the_backstop(folder):
    return [path.name[-13:] for path in folder.glob("index/packages/*.tar.gz")] == [".post0.tar.gz"]


def stack(upstream, torch):
    return [
        upstream / f"{name}-py3-none-any.whl" for name in (f"torch-{torch}", "deepspeed-0.20.2")
    ]


@pytest.mark.parametrize("installer", ["old-pip", "pip", "uv"])
def test_alone_it_is_an_ordinary_package(publish, make_environment, upstream, tmp_path, installer):
    flags = [*publish(PORTABLE_TARGET), "--find-links", upstream]
    assert has_only_the_backstop(tmp_path)
    first = make_environment(installer)
    first.pip("install", *flags, "--only-binary", ":all:", "torch", "deepspeed", "ds-prebuilt-ops")
    assert first.versions()[PORTABLE] == "1"
    first.pip("install", *flags, "torch==2.12.0")
    first.pip("check")
    assert "portable, baseline: cpu_adam" in first.cli("doctor").stdout

    (frozen := tmp_path / "frozen.txt").write_text(first.pip("freeze").stdout)
    second = make_environment(installer)
    folders = ["--find-links", tmp_path / "index/packages", "--find-links", upstream]
    second.pip("install", "--no-index", *folders, "-r", frozen)
    assert second.versions() == first.versions()


def test_uv_locks_the_bare_name_with_hashes(publish, make_environment, tmp_path):
    flags, environment = publish(PORTABLE_TARGET), make_environment("pip")
    (project := tmp_path / "project").mkdir()
    text = f'[project]\nname = "p"\nversion = "1"\nrequires-python = "=={standins.PYTHON}.*"\n'
    (project / "pyproject.toml").write_text(text)
    uv = [tools.need("uv"), "--directory", project]
    environment.run(*uv, "add", "--python", environment.python, *flags, "ds-prebuilt-ops")
    environment.run(*uv, "export", "--frozen", "--no-emit-project", "-o", tmp_path / "locked.txt")
    environment.pip("install", *flags, "--require-hashes", "-r", tmp_path / "locked.txt")
    assert environment.versions()[PORTABLE] == "1"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_beside_exact_wheels_both_are_installed(publish, make_environment, upstream, installer):
    publish(target("2.13.0", "cpu"))
    flags = publish(PORTABLE_TARGET)
    for torch, expected in {"2.13.0+cpu": {BINARY, PORTABLE}, "2.14.0": {PORTABLE}}.items():
        environment = make_environment(installer).put(*stack(upstream, torch))
        environment.pip("install", *flags, "ds-prebuilt-ops")
        assert environment.versions().keys() & {BINARY, PORTABLE} == expected
        assert environment.versions()["torch"] == torch


def test_install_takes_the_newest_of_each_and_survives_a_new_torch(
    publish, make_environment, upstream, tmp_path
):
    publish(PORTABLE_TARGET)
    publish(PORTABLE_TARGET, 2)
    flags = publish(target("2.13.0", "cpu"))
    environment = make_environment().put(*stack(upstream, "2.13.0+cpu")).put_loader()
    pins = json.loads(environment.cli("install", *flags, "--json").stdout)["pins"]
    assert [pin.partition("==")[0] for pin in pins] == ["ds-prebuilt-ops", BINARY, PORTABLE]
    assert environment.versions()[PORTABLE] == "2"
    assert "exact, baseline: cpu_adam" in environment.cli("doctor").stdout

    environment.put(*stack(upstream, "2.14.0"))
    report = environment.cli("doctor").stdout
    assert "the exact wheel is not used" in report
    assert "portable, baseline: cpu_adam" in report

    open_static(str(tmp_path / "index")).set_yanked([f"{PORTABLE}==2"], "wrong")
    report = environment.cli("doctor", "--online", *flags, status=1).text
    assert "portable wheel was yanked" in report
    environment.cli(*report.partition("fix: ds-prebuilt-ops ")[2].splitlines()[0].split())
    assert environment.versions()[PORTABLE] == "1"


def test_a_rollback_is_not_misled_by_another_stacks_wheel(publish, make_environment, upstream):
    for revision in (1, 2, 3):
        publish(PORTABLE_TARGET, revision)
    flags = publish(target("2.14.0", "13.0"))
    environment = make_environment().put(*stack(upstream, "2.13.0+cpu")).put_loader()
    environment.cli("install", *flags, "--revision", "2")
    assert environment.versions()[PORTABLE] == "2"
    assert "revision 7" in environment.cli("resolve", *flags, "--revision", "7", status=1).stderr


def test_a_yanked_exact_wheel_is_removed(publish, make_environment, upstream, tmp_path):
    publish(PORTABLE_TARGET)
    flags = publish(target("2.13.0", "cpu"))
    environment = make_environment().put(*stack(upstream, "2.13.0+cpu")).put_loader()
    environment.cli("install", *flags)
    pin = f"{BINARY}=={environment.versions()[BINARY]}"
    open_static(str(tmp_path / "index")).set_yanked([pin], "wrong")
    assert f"Removed {pin}" in environment.cli("install", *flags).stderr
    assert environment.versions().keys() & {BINARY, PORTABLE} == {PORTABLE}
    assert "portable, baseline: cpu_adam" in environment.cli("doctor").stdout


def test_it_is_not_offered_for_a_release_that_it_lacks(publish, make_environment, upstream):
    environment = make_environment().put(*stack(upstream, "2.13.0+cpu")).put_loader()
    flags = ["resolve", *publish(PORTABLE_TARGET), "--deepspeed"]
    assert PORTABLE in environment.cli(*flags, "0.20.3").stdout
    assert "DeepSpeed is 0.12.0 here" in environment.cli(*flags, "0.12.0", status=1).stderr


def test_a_miss_is_an_error_where_the_portable_wheel_is_for_another_machine(
    publish, make_environment, upstream
):
    publish(target("2.13.0", "cpu"))
    flags = [*publish(replace(PORTABLE_TARGET, arch="s390x")), "--find-links", upstream]
    wanted = ["torch==2.14.0", "deepspeed", "ds-prebuilt-ops"]
    assert "No prebuilt wheel" in make_environment().pip("install", *flags, *wanted, status=1).text


def test_a_yank_takes_it_only_by_name_and_makes_no_selector(publish, opfactory, tmp_path):
    publish(PORTABLE_TARGET)
    yank = ["yank", "--index", tmp_path / "index", "--only", "deepspeed=0.20.2"]
    assert "selects no wheel" in opfactory(*yank, status=2).text
    assert "ds_prebuilt_ops_portable-1" in opfactory(*yank, "--only", "torch=any").stdout
    assert has_only_the_backstop(tmp_path)


def test_poetry_adds_the_bare_name(publish, make_environment, tmp_path):
    publish(PORTABLE_TARGET)
    environment = make_environment()
    (project := tmp_path / "project").mkdir()
    with servers.static(tmp_path / "index") as served:
        (project / "pyproject.toml").write_text(
            f'[project]\nname = "p"\nversion = "1"\nrequires-python = "=={standins.PYTHON}.*"\n'
            f"[tool.poetry]\npackage-mode = false\n"
            f'[[tool.poetry.source]]\nname = "team"\nurl = "{served.url}"\n'
        )
        variables = {"VIRTUAL_ENV": environment.prefix, "POETRY_KEYRING_ENABLED": "false"}
        environment.run(tools.need("poetry"), "add", "ds-prebuilt-ops", cwd=project, env=variables)
    assert environment.versions()[PORTABLE] == "1"
