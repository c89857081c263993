import json
import os
import re
import shlex
import shutil
from dataclasses import replace

import pytest

from opfactory.install import building, wheel_cache
from support import servers, standins, tools

PORTABLE = "ds-prebuilt-ops-portable"
OURS = {"ds-prebuilt-ops", "ds-prebuilt-ops-bin"}


def printed_after(text, words):
    return shlex.split(re.search(f"{words} (.*)", text)[1])


@pytest.mark.parametrize("suffix", ["", ".metadata"])
@pytest.mark.parametrize("page", ["index.html", "index.json"])
def test_a_file_that_was_altered_on_the_server_is_refused(user, team, command, suffix, page):
    for other in set(team.root.glob("simple/*/index.*")) - set(team.root.glob(f"simple/*/{page}")):
        other.unlink()
    with team.wheel.with_name(team.wheel.name + suffix).open("ab") as file:
        file.write(b"\n")  # It is still a wheel that opens.
    refusal = command("install", user.prefix, "--index-url", team.url, status=1).stderr
    assert "does not match the hash on the index's page" in refusal
    assert not OURS & user.versions().keys()


def test_yanked_bytes_are_refused_however_they_come_unless_pinned(user, team, command, monkeypatch):
    install = ["install", user.prefix, "--index-url", team.url, "--ops", "cpu_adam", "--exact"]
    command(*install)
    command("yank", team.wheel.name, "--index", team.root, "--reason", "wrong \x1b[2Jresults")

    def build_the_same(job, cell):
        return wheel_cache.keep_built(job, team.wheel, [])

    monkeypatch.setattr(building, "build_cell", build_the_same)
    monkeypatch.setattr(building.existing, "has_released_deepspeed", lambda *_: True)
    # The first time it is built again. The second time it is also there from an earlier run.
    for _ in range(2):
        refusal = command(*install, status=1).stderr
        assert "has yanked ds-prebuilt-ops-bin==1+ds.0.20.2" in refusal
        assert "wrong \\x1b[2Jresults" in refusal
    assert "--revision" not in user.cli("install", "-i", team.url, status=1).stderr
    assert command(*install, "--revision", "1").stdout.startswith("already installed")

    team.publish(2)
    assert command(*install).stdout.startswith("installed from the index: 1+ds.0.20.2")
    assert user.versions()["ds-prebuilt-ops-bin"].endswith(".2")
    assert "revision 7" in command(*install, "--revision", "7", status=1).stderr


def test_what_pip_freeze_prints_installs_again(user, team, command, make_environment, tmp_path):
    command("install", user.prefix, "--index-url", team.url)
    shutil.rmtree(team.root)
    for marker in tmp_path.glob("cache/*/*/.complete"):
        os.utime(marker, (0, 0))
    command("cache", "--prune")
    lines = user.pip("freeze").stdout.splitlines()
    (tmp_path / "frozen.txt").write_text("\n".join(one for one in lines if "prebuilt" in one))
    other = make_environment()
    other.pip("install", "-r", tmp_path / "frozen.txt")
    assert other.versions().keys() == OURS


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_wheelhouse_installs_by_hash_with_no_index(
    user, team, command, make_environment, tmp_path, installer
):
    command("install", user.prefix, "--index-url", team.url)
    said = command("install", user.prefix, "--ops=cpu_adam", "--wheelhouse=my wheels").stdout
    assert said.startswith("already installed")
    shutil.rmtree(tmp_path / "cache")
    other = make_environment(installer)
    other.pip(*printed_after(said, "run: pip"), "--require-hashes", cwd=tmp_path)
    assert other.versions().keys() == OURS
    by_name = make_environment(installer)
    by_name.pip("install", "--no-index", "--find-links", tmp_path / "my wheels", "ds-prebuilt-ops")
    assert by_name.versions() == other.versions()


def test_a_wheelhouse_overwrites_no_requirements_of_the_users(user, command, tmp_path):
    (tmp_path / "requirements.txt").write_text("torch\n")
    assert "another folder" in command("install", user.prefix, "--wheelhouse=.", status=2).stderr
    assert (tmp_path / "requirements.txt").read_text() == "torch\n"
    both = command("install", "--deepspeed=0.20.3", "--wheelhouse=w", "--exact", status=2).stderr
    assert "name the environment" in both
    refusal = command("install", "--deepspeed=0.9.0", "--wheelhouse=w", status=2).stderr
    assert "no portable wheel" in refusal


@pytest.fixture
def no_packages(tmp_path_factory):
    """An index in the place of PyPI, which has none of our names either."""
    with servers.static(tmp_path_factory.mktemp("empty")) as served:
        yield served.url


@pytest.mark.parametrize("tool", ["uv", "poetry"])
def test_in_a_project_the_printed_line_makes_the_ops_last(
    user, team, command, no_packages, tmp_path, tool
):
    project = tmp_path / "job"
    (project / "src").mkdir(parents=True)
    shutil.copytree(tmp_path / "stack", project / "stack")
    wheels = [f"stack/{path.name}" for path in sorted(project.glob("stack/*.whl"), reverse=True)]
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "job"\nversion = "1"\nrequires-python = "=={standins.PYTHON}.*"\n'
        "[tool.poetry]\npackage-mode = false\n"
        f'[[tool.poetry.source]]\nname = "empty"\nurl = "{no_packages}"\n'
    )
    tools.run(user.python, "-m", "venv", "--without-pip", project / ".venv")
    variables = user.variables | {"POETRY_KEYRING_ENABLED": "false"}
    variables["PATH"] = variables["PATH"].partition(":")[2]

    def run(*arguments):
        return tools.run(tools.need(tool), *arguments, base=variables, cwd=project)

    run("add", *wheels)
    said = command("install", "--index-url", team.url, cwd=project / "src").stdout
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / tool).symlink_to(tools.need(tool))
    variables["PATH"] += f":{tmp_path / 'bin'}"
    line = re.search("part of the project, run: (.*)", said)[1]
    tools.run("sh", "-c", line, base=variables, cwd=project / "src")
    assert str(tmp_path / "cache") not in (project / f"{tool}.lock").read_text()
    shutil.rmtree(next(project.glob(".venv/lib/*/site-packages")))
    tools.run(user.python, "-m", "venv", "--without-pip", project / ".venv")
    run("sync")
    assert "No problem found" in run("run", "ds-prebuilt-ops", "doctor").stdout
    again = command("install", "--index-url", team.url, cwd=project).stdout
    assert again.startswith("already installed")
    assert "part of the project" not in again


def test_with_no_environment_active_the_python_on_path_that_has_torch_is_taken(
    user, team, command, make_environment, monkeypatch
):
    monkeypatch.setenv("PATH", f"{make_environment().prefix / 'bin'}:{user.prefix / 'bin'}")
    command("install", "--index-url", team.url)
    assert user.versions().keys() >= OURS


def test_with_no_network_it_says_so_and_how_to_bring_the_wheel(user, command, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{servers.free_port()}/simple")
    monkeypatch.setenv("PIP_RETRIES", "0")
    said = command("install", user.prefix, "--ops", "cpu_adam", status=1).stderr
    assert "there is no network" in said
    assert "No matching distribution" not in said
    assert "opfactory install --deepspeed 0.20.2 --wheelhouse wheels --ops=cpu_adam" in said
    said = command("install", user.prefix, "--exact", "--ops", "cpu_adam", status=1).stderr
    assert "and DeepSpeed 0.20.2, that has a network: opfactory install --exact" in said


def test_without_an_index_doctors_fix_is_the_command_that_installed_it(user, team, command):
    command("install", user.prefix, "--index-url", team.url)
    next(user.site.glob("ds_prebuilt_ops_bin/baseline/*.so")).write_bytes(b"damaged")
    findings = json.loads(user.cli("doctor", "--json", status=1).stdout)["findings"]
    (fix,) = {one["fix"] for one in findings if one["level"] == "problem"}
    program, *arguments = shlex.split(fix)
    assert program == "opfactory"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTUAL_ENV", str(user.prefix))
        patch.setenv("PIP_INDEX_URL", team.url)
        assert command(*arguments).stdout.endswith("No problem found.\n")


def test_a_vendors_torch_is_shown_by_its_full_version(user, team, command, job, tmp_path):
    full = "2.13.0a0+b4e4ee8.nv26.11"
    target = replace(standins.target("2.13.0a0"), torch_fingerprint="ab" * 32, torch_version=full)
    wheel = standins.binary(tmp_path / "built", target)
    command("publish", wheel, "--to", team.root)
    assert f"torch {full}," in command("status", team.root).stdout
    assert full in (team.root / "index.html").read_text()
    other = standins.torch(tmp_path, "2.13.0a0+77aa001.nv26.12")
    report = user.put(other, wheel).put_loader().cli("doctor", "--json", status=1).stdout
    assert f"torch is 2.13.0a0+77aa001.nv26.12 here, but {full} in the wheel" in report


def test_the_portable_wheel_comes_beside_an_exact_one_and_follows_a_yank(
    user, team, command, recipes
):
    def publish_portable(revision):
        ops = [
            standins.op(name, sets=("baseline", f"r{revision}"))
            for name in recipes.op_sets["training"]
        ]
        return team.publish(revision, standins.PORTABLE_TARGET, ops=ops)

    install = ["install", user.prefix, "--index-url", team.url]
    first = publish_portable(1)
    assert "lacks async_io" not in command(*install).stdout
    assert user.versions()[PORTABLE] == "1"
    assert command(*install, "--wheelhouse=both").stdout.startswith("already installed")
    assert len(list(team.root.parent.glob("both/*.whl"))) == 3
    user.pip("install", "-U", "--only-binary=:all:", "--index-url", team.url, "ds-prebuilt-ops")

    publish_portable(2)
    command("yank", first.name, "--index", team.root)
    first.write_bytes(b"This is why it was yanked.")
    assert command(*install).stdout.startswith("installed from the index: the portable wheel")
    assert user.versions()[PORTABLE] == "2"
    assert PORTABLE not in user.pip("check", status=None).text

    publish_portable(3)
    command("yank", team.wheel.name, "--index", team.root, "--reason", "wrong")
    said = command(*install, "--revision", "2").stdout
    assert "Removed ds-prebuilt-ops-bin" in said
    assert ".cpu.1: wrong" in said
    assert user.versions()[PORTABLE] == "2"
    assert "ds-prebuilt-ops-bin" not in user.versions()


def test_a_build_that_has_one_op_of_a_yanked_wheel_is_refused(user, team, command, monkeypatch):
    command("yank", team.wheel.name, "--index", team.root)
    ops = [standins.op("cpu_adam"), standins.op("cpu_lion")]
    built = standins.binary(user.prefix, standins.target(), 0, ops)
    monkeypatch.setattr(
        building, "build_cell", lambda job, _: wheel_cache.keep_built(job, built, [])
    )
    monkeypatch.setattr(building.existing, "has_released_deepspeed", lambda *_: True)
    assert "has yanked" in command("install", user.prefix, "--index-url", team.url, status=1).stderr
    assert not OURS & user.versions().keys()


def test_a_projects_environment_without_torch_is_not_the_one_meant(
    user, team, command, monkeypatch, tmp_path
):
    tools.run(user.python, "-m", "venv", "--without-pip", tmp_path / ".venv")
    (tmp_path / "uv.lock").touch()
    monkeypatch.setenv("CONDA_PREFIX", str(user.prefix))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert "part of the project" not in command("install", "--index-url", team.url).stdout
    assert user.versions().keys() >= OURS


def test_an_indexs_two_wheels_are_taken_where_they_have_the_ops_between_them(user, team, command):
    team.publish(1, standins.PORTABLE_TARGET, ops=[standins.op("cpu_lion")])
    said = command(
        "install", user.prefix, "--index-url", team.url, "--ops=cpu_adam,cpu_lion"
    ).stdout
    assert said.count("installed from the index") == 2
    assert user.versions().keys() >= {*OURS, PORTABLE}


@pytest.fixture
def built(monkeypatch, user, cpu_probe):
    """Notes each cell that is to be built, and makes a stand-in for its wheel."""
    cells = []

    def build(job, cell):
        cells.append((cell.torch, *cell.ops))
        target = standins.PORTABLE_TARGET if cell.torch == "any" else standins.target()
        ops = [standins.op(name, sets=("baseline", "own")) for name in cell.ops]
        wheel = standins.binary(user.prefix, target, cell.revision, ops, cpu_probe)
        return wheel_cache.keep_built(job, wheel, [])

    monkeypatch.setattr(building, "build_cell", build)
    monkeypatch.setattr(building.existing, "has_released_deepspeed", lambda *_: True)
    return cells


def test_only_what_is_missing_is_built_and_exact_only_what_must_be(
    user, command, built, monkeypatch, tmp_path
):
    # With a CPU torch every op is portable, but by these older recipes.
    shutil.copy(tools.REPOSITORY / "tests/released/a3b790a/recipes/portable.yaml", tmp_path)
    monkeypatch.setenv("OPFACTORY_RECIPES", str(tmp_path))
    command("install", user.prefix, "--ops=cpu_adam,reflow_cpu_adam")
    assert built == [("any", "cpu_adam"), ("2.13.0", "reflow_cpu_adam")]
    command("install", user.prefix, "--ops=cpu_lion")
    assert built[2:] == [("any", "cpu_adam", "cpu_lion")]
    assert command("install", user.prefix, "--ops=cpu_adam").stdout.startswith("already installed")
    assert len(built) == 3


def test_a_teams_portable_wheel_is_not_built_again_for_what_its_set_has_gained(
    user, team, command, built
):
    command("yank", team.wheel.name, "--index", team.root)
    team.publish(1, standins.PORTABLE_TARGET, ops=[standins.op("cpu_lion")], sets=["training"])
    install = ["install", user.prefix, "--index-url", team.url]
    assert "Name what you need with --ops" in command(*install).stdout
    assert built == []
    command(*install, "--ops=cpu_adagrad")
    assert built == [("any", "cpu_adagrad", "cpu_lion")]


def test_a_faulty_op_counts_as_missing_unless_its_revision_is_named(user, team, command, built):
    team.publish(2, factory=None)
    install = ["install", user.prefix, "--index-url", team.url]
    assert "known to be faulty" in command(*install, "--revision=2", status=1).stdout
    assert built == []
    said = command(*install).stdout
    assert said.startswith("built and installed: the portable wheel")
    assert said.endswith("No problem found.\n")
