import contextlib
import functools
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import tomli

from opfactory.ds_prebuilt_ops.spec.names import PORTABLE
from opfactory.index import open_index, open_static
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel
from support import servers, standins, tools
from support.standins import PORTABLE_TARGET, target

CELLS = [
    target("2.12.0", "13.0"),
    target("2.13.0", "cpu"),
    target("2.13.0", "12.6"),
    target("2.13.0", "13.0"),
    target("2.13.0", "13.0", "0.19.6"),
    target("2.14.0", "13.0"),
    # Newer stacks that are not for this interpreter or this system.
    target("2.14.1", "13.0", python="3.9"),
    target("2.14.1", "12.6", glibc="2.99"),
]


@dataclass
class Team:
    """A served index with several cells, and stand-ins for PyPI beside it."""

    served: servers.Served
    upstream: Path
    wheels: Path
    publish: object

    @property
    def flags(self):
        return ["--index-url", self.served.url, "--find-links", self.upstream]

    def stack(self, torch, deepspeed="0.20.2"):
        names = (f"torch-{torch}", f"deepspeed-{deepspeed}")
        return [self.upstream / f"{name}-py3-none-any.whl" for name in names]


@pytest.fixture(scope="session")
def teams(request, tmp_path_factory, upstream, job, cpu_probe):
    """Return a function that gives the index of a kind, started when it is first asked for."""
    started = {}

    def start(kind):
        folder = tmp_path_factory.mktemp(kind)
        if kind == "s3":
            served = request.getfixturevalue("new_bucket")()
        else:
            served = stack.enter_context(getattr(servers, kind)(folder))
        wheels = tmp_path_factory.mktemp("wheels")
        standins.write_upstream(wheels)
        index = open_index(job, served.destination)

        def publish(*arguments, **options):
            wheel = standins.binary(wheels, *arguments, probe=cpu_probe, **options)
            publish_wheel(job, OpenWheel.read(wheel), index)
            return wheel

        for cell in CELLS:
            publish(cell)
        return Team(served, upstream, wheels, publish)

    def get(kind):
        if kind not in started:
            started[kind] = start(kind)
        return started[kind]

    with contextlib.ExitStack() as stack:
        yield get


class Files(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *arguments):
        pass


@dataclass
class Site:
    """An index on loopback that has torch and DeepSpeed too, as PyPI would."""

    root: Path
    url: str
    job: object
    wheels: Path

    @property
    def index(self):
        return open_static(str(self.root))

    @property
    def flags(self):
        return ["--index-url", self.url]

    def publish(self, revision, cell=PORTABLE_TARGET, write=standins.binary, **options):
        wheel = write(self.wheels, cell, revision, **options)
        publish_wheel(self.job, OpenWheel.read(wheel), self.index)

    def yank(self, revision):
        self.index.set_yanked([f"{PORTABLE}=={revision}"], "wrong results")


@pytest.fixture
def site(job, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    index = open_static(str(root := tmp_path / "index"))
    standins.torch(wheels, "2.13.0+cpu")
    for release in standins.DEEPSPEEDS:
        standins.deepspeed(wheels, release)
    for wheel in wheels.iterdir():
        index.add(wheel.name, wheel.read_bytes())
    with servers.in_thread(functools.partial(Files, directory=root)) as host:
        yield Site(root, f"http://{host}/simple", job, wheels)


@pytest.fixture
def project(site, make_environment, tmp_path):
    """Return a function that makes a project, and returns what runs its tool."""

    def make(tool, *dependencies, more=""):
        environment = make_environment()
        (folder := tmp_path / "project").mkdir(exist_ok=True)
        text = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\n'
        text += f"dependencies = {list(dependencies)}\n[tool.poetry]\npackage-mode = false\n"
        text += f'[[tool.poetry.source]]\nname = "up"\nurl = "{site.url}"\n{more}'
        (folder / "pyproject.toml").write_text(text)
        variables = {"VIRTUAL_ENV": environment.prefix, "POETRY_KEYRING_ENABLED": "false"}
        variables |= {"UV_PROJECT_ENVIRONMENT": environment.prefix, "UV_INDEX_URL": site.url}

        def run(*words, status=0):
            """Return the locked versions, or the message of a failure."""
            command = [tools.need(tool), *words]
            result = environment.run(*command, cwd=folder, env=variables, status=status)
            if status:
                return result.text
            locked = {}
            for package in tomli.loads((folder / f"{tool}.lock").read_text())["package"]:
                locked.setdefault(package["name"], []).append(package["version"])
            return {name: " ".join(sorted(versions)) for name, versions in locked.items()}

        run.environment = environment
        return run

    return make
