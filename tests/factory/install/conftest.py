"""A user with stand-ins for torch and DeepSpeed, and a team's index that has a wheel for them."""

import contextlib
import sys
from types import SimpleNamespace

import pytest

from opfactory import cli
from opfactory.index import open_static
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel
from support import standins


@pytest.fixture
def user(make_environment, tmp_path):
    folder = tmp_path / "stack"
    folder.mkdir()
    torch = standins.torch(folder, "2.13.0+cpu", init=b"_C = None\n")
    return make_environment().put(torch, standins.deepspeed(folder, "0.20.2", init=b""))


@pytest.fixture
def team(job, cpu_probe, tmp_path):
    folder, root = tmp_path / "built", tmp_path / "index"
    folder.mkdir()
    standins.deepspeed(folder, "0.20.2")

    def publish(revision, target=None, **options):
        wheel = standins.binary(
            folder, target or standins.target(), revision, probe=cpu_probe, **options
        )
        publish_wheel(job, OpenWheel.read(wheel), open_static(str(root)))
        return root / "packages" / wheel.name

    url = (root / "simple").as_uri()
    return SimpleNamespace(root=root, url=url, wheel=publish(1), publish=publish)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the factory's command in this process, with a cache of its own and no other index."""
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    for name in ("PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "no-index").as_uri())
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (tmp_path / "no-channels").as_uri())

    def run(*arguments, status=0, cwd=tmp_path):
        monkeypatch.setattr(sys, "argv", ["opfactory", *map(str, arguments)])
        with contextlib.ExitStack() as stack:
            stack.enter_context(monkeypatch.context()).chdir(cwd)
            ending = stack.enter_context(pytest.raises(SystemExit))
            cli.main()
        stdout, stderr = capsys.readouterr()
        assert status in (None, ending.value.code), stdout + stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr, status=ending.value.code)

    return run
