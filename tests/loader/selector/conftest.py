import contextlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from opfactory.index import open_index
from opfactory.pipeline import publish_wheel
from opfactory.verify import OpenWheel
from support import servers, standins
from support.standins import target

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
