"""What single installers do, and the closest safe thing where a bare install cannot choose."""

import pytest

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from support import tools
from support.environments import INSTALLERS

BINARY = "ds-prebuilt-ops-bin"
PINS = [f"ds-prebuilt-ops=={loader_version}", f"{BINARY}==1+ds.0.20.2.torch.2.12.0.cu.130.1"]

pytestmark = pytest.mark.xdist_group("static")


@pytest.fixture
def team(teams):
    return teams("static")


def test_pips_venv_isolation_gets_the_match(team, make_environment):
    for torch in ("2.12.0", "2.14.0"):
        environment = make_environment().put(*team.stack(torch))
        environment.pip("install", "--use-feature=venv-isolation", *team.flags, "ds-prebuilt-ops")
        assert f"torch.{torch}" in environment.versions()[BINARY]


@pytest.mark.parametrize("installer", INSTALLERS)
def test_no_build_isolation_gets_the_match(team, make_environment, installer):
    environment = make_environment(installer).put(*team.stack("2.12.0"))
    environment.pip("install", "--no-build-isolation", *team.flags, "ds-prebuilt-ops")
    assert "torch.2.12.0" in environment.versions()[BINARY]


@pytest.mark.parametrize("installer", INSTALLERS)
def test_only_binary_without_a_pin_gets_the_loader_which_names_the_next_step(
    team, make_environment, installer
):
    environment = make_environment(installer).put(*team.stack("2.12.0"))
    environment.pip("install", "--only-binary", ":all:", *team.flags, "ds-prebuilt-ops")
    assert BINARY not in environment.versions()
    assert "ds-prebuilt-ops install" in environment.cli("doctor", status=1).stdout


def test_a_freeze_after_bare_pip_replays_on_both_installers(team, make_environment, tmp_path):
    first = make_environment().put(*team.stack("2.12.0"))
    first.pip("install", *team.flags, "ds-prebuilt-ops")
    (tmp_path / "frozen.txt").write_text(first.pip("freeze").stdout)
    for installer in ("pip", "uv"):
        second = make_environment(installer)
        second.pip("install", *team.flags, "-r", tmp_path / "frozen.txt")
        assert second.versions()[BINARY] == first.versions()[BINARY]


def test_a_freeze_after_bare_uv_is_refused_whole_until_the_pin_is_installed(
    team, make_environment, tmp_path
):
    first, second = make_environment("uv").put(*team.stack("2.12.0")), make_environment("uv")
    frozen = tmp_path / "frozen.txt"
    first.pip("install", *team.flags, "ds-prebuilt-ops")
    frozen.write_text(first.pip("freeze").stdout)
    assert "+uncached" in second.pip("install", *team.flags, "-r", frozen, status=1).text
    assert second.versions() == {}

    first.pip("install", *team.flags, *PINS)
    frozen.write_text(first.pip("freeze").stdout)
    second.pip("install", *team.flags, "-r", frozen)
    assert second.versions() == first.versions()


def test_unpinned_names_whose_newest_have_no_wheel(team, make_environment):
    """pip steps back to versions with a wheel. uv has settled on the newest, and refuses."""
    command = ["install", *team.flags, "torch", "deepspeed", "ds-prebuilt-ops"]
    with_pip, with_uv = make_environment(), make_environment("uv")
    with_pip.pip(*command)
    assert "ds.0.20.2.torch.2.14.0" in with_pip.versions()[BINARY]
    assert "Name other versions" in with_uv.pip(*command, status=1).text
    assert with_uv.versions() == {}


def test_uvs_lock_needs_the_pin_and_says_so(team, make_environment):
    environment = make_environment("uv")
    refusal = environment.pip("compile", *team.flags, "-", input="ds-prebuilt-ops", status=1)
    assert "ds-prebuilt-ops resolve" in refusal.text

    wanted = "\n".join(["torch==2.12.0", "deepspeed==0.20.2", *PINS])
    locked = environment.pip("compile", "--generate-hashes", *team.flags, "-", input=wanted)
    (environment.prefix / "locked.txt").write_text(locked.stdout)
    environment.pip("sync", *team.flags, "locked.txt")
    assert "torch.2.12.0" in environment.versions()[BINARY]


def test_a_uv_project_locks_and_syncs_the_pin(team, make_environment):
    environment = make_environment("uv")
    (environment.prefix / "pyproject.toml").write_text(
        f'[project]\nname = "job"\nversion = "1"\nrequires-python = ">=3.10"\n'
        f"dependencies = {['torch==2.12.0', *PINS]}\n"
    )
    variables = {"UV_PROJECT_ENVIRONMENT": environment.prefix}
    environment.run(tools.need("uv"), "sync", *team.flags, env=variables)
    assert "torch.2.12.0" in environment.versions()[BINARY]


def test_a_torch_changed_in_the_same_command_leaves_a_wheel_that_install_repairs(
    team, make_environment
):
    environment = make_environment().put(*team.stack("2.12.0"))
    environment.pip("install", *team.flags, "torch==2.14.0", "ds-prebuilt-ops")
    assert environment.versions()["torch"] == "2.14.0"
    assert "torch is 2.14.0 here" in environment.cli("doctor", status=1).stdout
    environment.cli("install", "-i", team.served.url)
    assert "torch.2.14.0" in environment.versions()[BINARY]


def test_uninstalling_the_loader_alone_removes_the_hook(team, make_environment):
    environment = make_environment().put(*team.stack("2.12.0"))
    environment.pip("install", *team.flags, "ds-prebuilt-ops")
    probe = [environment.python, "-c", "import sys; print('ds_prebuilt_ops' in sys.modules)"]
    assert environment.run(*probe).stdout == "True\n"
    environment.pip("uninstall", "-y", "ds-prebuilt-ops")
    assert environment.run(*probe).stdout == "False\n"
