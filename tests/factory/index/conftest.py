import sys
from types import SimpleNamespace

import pytest

from factory.index.visitor import Site
from opfactory import cli
from opfactory.index import open_index
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel
from support import standins


@pytest.fixture
def wheels(tmp_path):
    """A folder like a build's output. With these beside a wheel, publishing needs no network."""
    folder = tmp_path / "wheels"
    folder.mkdir()
    for version in standins.DEEPSPEEDS:
        standins.deepspeed(folder, version)
    return folder


@pytest.fixture
def binary(wheels):
    def write(*cell, revision=1, python=standins.PYTHON, **options):
        return standins.binary(wheels, standins.target(*cell, python=python), revision, **options)

    return write


@pytest.fixture
def publish(job):
    """Publish as a new process would: with nothing remembered about the index."""

    def run(site, *paths):
        for path in paths:
            publish_wheel(job, OpenWheel.read(path), open_index(job, site.destination))

    return run


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the factory's command in this process, which saves a second each time."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["opfactory", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        stdout, stderr = capsys.readouterr()
        assert ending.value.code == status, stdout + stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr, text=stdout + stderr)

    return run


@pytest.fixture
def folder(tmp_path):
    return Site.in_folder(tmp_path / "index")


@pytest.fixture
def bucket(new_bucket):
    served = new_bucket()
    return Site(served.destination, served.url)


@pytest.fixture(params=["folder", "bucket"])
def site(request):
    return request.getfixturevalue(request.param)
