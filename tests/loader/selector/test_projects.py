"""uv and Poetry projects, and installs that are not into an environment of their own."""

import contextlib
import json
import re
import shutil
import sys

import pytest

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.index import open_static
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel
from support import servers, standins, tools
from support.standins import target

BINARY, LOCKED = "ds-prebuilt-ops-bin", "ds-prebuilt-ops-locked"

pytestmark = pytest.mark.xdist_group("static")


@pytest.fixture
def team(teams):
    return teams("static")


@pytest.fixture
def project(team, make_environment, tmp_path):
    """Return a function that makes a project with these pins. Its commands run in a shell."""

    def make(torch, deepspeed, tool="uv"):
        folder = tmp_path / "job"
        tools.run(sys.executable, "-m", "venv", "--without-pip", folder / ".venv")
        made = make_environment("uv", prefix=folder / ".venv")
        text = (
            f'[project]\nname = "job"\nversion = "1"\nrequires-python = "=={standins.PYTHON}.*"\n'
            f'dependencies = ["torch=={torch}", "deepspeed=={deepspeed}"]\n'
        )
        if tool == "uv":
            text += f'[tool.uv]\nfind-links = ["{team.upstream}"]\n'
            text += f'[[tool.uv.index]]\nname = "team"\nurl = "{team.served.url}"\ndefault = true\n'
        elif tool == "uv and PyPI":
            text += f'[[tool.uv.index]]\nurl = "{serve_upstream(team, tmp_path)}"\ndefault = true\n'
            text += (
                f'[[tool.uv.index]]\nname = "team"\nurl = "{team.served.url}"\nexplicit = true\n'
            )
        else:
            upstream = serve_upstream(team, tmp_path)
            text += "[tool.poetry]\npackage-mode = false\n"
            for name, url, priority in (
                ("up", upstream, "primary"),
                ("team", team.served.url, "explicit"),
            ):
                text += f'[[tool.poetry.source]]\nname = "{name}"\n'
                text += f'url = "{url}"\npriority = "{priority}"\n'
            (tmp_path / "bin").mkdir()
            (tmp_path / "bin/poetry").symlink_to(tools.need("poetry"))
            made.variables["PATH"] += f":{tmp_path / 'bin'}"
            made.variables["POETRY_KEYRING_ENABLED"] = "false"
        (folder / "pyproject.toml").write_text(text)
        for name in ("UV_NO_CONFIG", "UV_INDEX_URL"):
            del made.variables[name]
        made.shell = lambda line, **options: made.run("sh", "-c", line, cwd=folder, **options)
        return made

    def serve_upstream(team, folder):
        index = open_static(str(folder / "upstream"))
        for wheel in team.upstream.iterdir():
            index.add(wheel.name, wheel.read_bytes())
        index.refresh()
        return stack.enter_context(servers.static(folder / "upstream")).url

    with contextlib.ExitStack() as stack:
        yield make


def fix_of(project, topic):
    """Return what doctor advises for its first problem with this topic."""
    report = json.loads(project.shell("ds-prebuilt-ops doctor --json", status=1).stdout)
    assert "error" not in report
    found = (
        row for row in report["findings"] if (row["topic"], row["level"]) == (topic, "problem")
    )
    return next(row["fix"] or row["text"].rpartition(": ")[2] for row in found)


@pytest.mark.parametrize(
    ("torch", "flavour"), [("2.13.0+cpu", "cpu"), ("2.13.0+cu126", "cu.126"), ("2.12.0", "cu.130")]
)
def test_a_uv_project_locks_the_wheel_for_its_pins_and_settles(project, torch, flavour):
    job = project(torch, "0.20.2")
    job.shell(f"uv add {LOCKED} && uv lock --check && uv sync --check")
    assert job.versions()[BINARY] == f"1+ds.0.20.2.torch.{torch.partition('+')[0]}.{flavour}.1"
    assert "nstalled" not in job.shell("uv run python -c pass").stderr


def test_an_explicit_index_hides_none_of_pypis_releases_of_deepspeed(project, team, tmp_path):
    """The team's index has DeepSpeed 0.19.6 and 0.20.2, and PyPI has 0.20.3 too."""
    job = project("2.13.0+cpu", "0.20.3", tool="uv and PyPI")
    job.shell("uv lock")
    job.shell("uv add deepspeed==0.20.2")
    job.shell(f"uv add --index team={team.served.url} {LOCKED} ds-prebuilt-ops {BINARY}")
    job.shell("uv lock --check && uv sync --check")
    assert job.versions()["ds-prebuilt-ops"] == loader_version
    assert job.versions()[BINARY] == "1+ds.0.20.2.torch.2.13.0.cpu.1"
    # It finds that release, and says that the wheel is what is missing.
    assert BINARY in job.shell("uv add deepspeed==0.20.3", status=1).stderr
    job.shell(f"uv remove {LOCKED} {BINARY} ds-prebuilt-ops && uv add deepspeed==0.20.3")
    assert job.versions()["deepspeed"] == "0.20.3"


def test_uvs_lock_follows_a_changed_pin_or_fails(project):
    job = project("2.13.0+cu130", "0.20.2")
    job.shell(f"uv add {LOCKED} && uv add deepspeed==0.19.6")
    assert job.versions()[BINARY].startswith("1+ds.0.19.6.")
    job.shell("uv add deepspeed==0.20.3", status=1)
    assert job.versions()["deepspeed"] == "0.19.6"


def test_in_a_uv_project_each_fix_is_uvs_own_and_lasts(project):
    job = project("2.12.0", "0.20.2")
    job.shell("uv sync && uv add ds-prebuilt-ops")
    switch = fix_of(job, "loader")
    assert switch == f"uv remove ds-prebuilt-ops && uv add {LOCKED}"
    job.shell(f"{switch} && uv sync --check")

    damaged = next(job.site.glob("ds_prebuilt_ops_bin/*/cpu_adam.so"))
    damaged.unlink()
    job.shell(fix_of(job, "files"))
    assert damaged.exists()
    (job.site / "ds_prebuilt_ops.pth").unlink()
    job.shell(fix_of(job, "loader"))
    assert (job.site / "ds_prebuilt_ops.pth").exists()


def test_poetry_gets_the_right_flavour_from_the_line_that_errors_name(project):
    job = project("2.13.0+cu126", "0.20.2", "poetry")
    job.shell("poetry add --source team ds-prebuilt-ops")
    line = fix_of(job, "wheel")
    assert line in (tools.REPOSITORY / "docs/train/more-ways.md").read_text()
    assert "next sync undoes this" in job.shell("ds-prebuilt-ops install").stderr
    job.shell(f"{line} && poetry sync")
    assert job.versions()[BINARY] == "1+ds.0.20.2.torch.2.13.0.cu.126.1"
    job.shell("poetry add deepspeed==0.19.6", status=1)


def test_pip_moves_deepspeed_and_its_wheel_in_one_command(team, make_environment, tmp_path):
    environment = make_environment().put(*team.stack("2.12.0", "0.20.3"))
    wanted = tmp_path / "requirements.txt"
    wanted.write_text("torch==2.12.0\ndeepspeed==0.20.2\nds-prebuilt-ops\n")
    assert LOCKED in environment.pip("install", *team.flags, "-r", wanted, status=1).text
    wanted.write_text(f"torch==2.12.0\ndeepspeed==0.20.2\n{LOCKED}\n")
    environment.pip("install", *team.flags, "-r", wanted)
    assert environment.versions()[BINARY] == "1+ds.0.20.2.torch.2.12.0.cu.130.1"


def test_a_folder_on_pythonpath_needs_one_step_which_doctor_prints(
    team, make_environment, tmp_path
):
    host, folder = make_environment().put(*team.stack("2.14.0")), tmp_path / "my packages"
    host.pip("install", "--target", folder, *team.flags, "torch==2.12.0", "deepspeed==0.20.2")
    host.pip("install", "--target", folder, *team.flags, "ds-prebuilt-ops")
    (folder / "sitecustomize.py").write_text("import os; os.environ['THEIRS'] = 'ran'")
    host.variables["PYTHONPATH"] = folder
    host.cli("install", "-i", team.served.url)  # The choice was made for the host's torch.
    assert "torch.2.12.0" in host.versions(folder)[BINARY]
    assert len(list(folder.glob("ds_prebuilt_ops_bin-*"))) == 1
    assert BINARY not in host.versions()

    step = re.search("fix: (export .*)", host.cli("doctor", status=1).stdout)[1]
    code = "import os, sys; print(sys.modules['ds_prebuilt_ops'].is_hooked(), os.environ['THEIRS'])"
    assert host.run("sh", "-c", f'{step}; python -c "{code}"').stdout == "True ran\n"


@pytest.fixture
def own_index(job, upstream, tmp_path):
    """Return the flags that name a new index, and a function that publishes a revision to it."""
    standins.write_upstream(tmp_path)

    def publish(revision):
        wheel = standins.binary(tmp_path, target(), revision)
        publish_wheel(job, OpenWheel.read(wheel), open_static(str(tmp_path / "index")))

    publish(1)
    return ["--index-url", (tmp_path / "index/simple").as_uri(), "--find-links", upstream], publish


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_freeze_after_install_took_a_new_revision_replays(
    own_index, team, make_environment, tmp_path, installer
):
    flags, publish = own_index
    first, second = make_environment(installer).put(*team.stack("2.13.0+cpu")), make_environment()
    first.pip("install", *flags, "ds-prebuilt-ops")
    publish(2)
    first.cli("install", *flags[:2])
    (tmp_path / "frozen.txt").write_text(first.pip("freeze").stdout)
    second.put(*team.stack("2.13.0+cpu")).pip("install", *flags, "-r", tmp_path / "frozen.txt")
    assert second.versions()[BINARY].endswith(".cpu.2")
    assert second.versions()["ds-prebuilt-ops"] == loader_version


def test_install_restores_the_hook_and_names_a_wheel_that_shadows(
    own_index, team, make_environment, tmp_path
):
    flags, publish = own_index
    environment = make_environment().put(*team.stack("2.13.0+cpu"))
    environment.pip("install", *flags, "ds-prebuilt-ops")
    (environment.site / "ds_prebuilt_ops.pth").unlink()
    environment.cli("install", *flags[:2])
    assert (environment.site / "ds_prebuilt_ops.pth").exists()

    stale = tmp_path / "stale/ds_prebuilt_ops_bin"
    shutil.copytree(environment.site / stale.name, stale)
    publish(2)
    result = environment.cli("install", *flags[:2], env={"PYTHONPATH": stale.parent}, status=1)
    assert f"Python finds {stale}" in result.stderr
