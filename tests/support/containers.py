"""A container engine, and a base image made from Debian's packages so that none is pulled."""

import os
import shlex

import pytest

from . import tools

BASE = "localhost/opfactory-test-base:2"

# crun, and podman's own limits, do not work inside some sandboxes.
_SETTINGS = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
"""


@pytest.fixture(scope="session")
def podman(tmp_path_factory):
    """Return a function that runs podman. The factory is set to use it, and that base."""
    program, folder = tools.need("podman"), tmp_path_factory.mktemp("containers")
    tools.need("runc")
    (folder / "containers.conf").write_text(_SETTINGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_CONF", str(folder / "containers.conf"))
        patch.setenv("OPFACTORY_ENGINE", "podman")
        for role in ("BUILD", "VERIFY"):
            patch.setenv(f"OPFACTORY_{role}_BASE", BASE)
        if tools.run(program, "image", "exists", BASE, status=None).returncode:
            tools.run(program, "import", minimal_system(folder), BASE)
        yield lambda *arguments, **options: tools.run(program, *arguments, **options)


def minimal_system(folder, *packages):
    """Pack this system's own release, from the sources that its apt uses."""
    root = [] if os.geteuid() == 0 else [tools.need("sudo"), "--non-interactive"]
    query = ["indextargets", "--format", "$(RELEASE) $(REPO_URI)", "Component: main"]
    sources = map(shlex.split, tools.run(tools.need("apt-get"), *query).stdout.splitlines())
    release, mirror = next(source for source in sources if "-" not in source[0])
    system, archive = folder / "system", folder / "system.tar"
    options = ["--variant=minbase", *([f"--include={','.join(packages)}"] if packages else [])]
    tools.run(*root, tools.need("debootstrap"), *options, release, system, mirror)
    tools.run(*root, "chmod", "755", system / "root")  # The tests' cache may be mounted below it.
    tools.run(*root, "tar", "-C", system, "--exclude=./var/cache/apt", "-cf", archive, ".")
    tools.run(*root, "rm", "-rf", system)
    return archive
