"""Throwaway environments, and the three installers."""

import os
import shutil
import sys
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel

from . import tools

# Ubuntu 22.04's, or the first that runs on Python 3.12.
OLD_PIP = "22.0.2" if sys.version_info < (3, 12) else "23.2.1"
INSTALLERS = ("old-pip", "pip", "uv")


class Environment:
    """A Python environment whose commands see no settings of the user's."""

    def __init__(self, prefix, installer, pips, home):
        self.prefix, self.installer = prefix, installer
        self.python = prefix / "bin/python"
        self.site = next(
            path
            for path in prefix.glob("lib/python3*/site-packages")
            if not path.parent.is_symlink()
        )
        self.variables = {
            "HOME": home,
            "PATH": os.pathsep.join(
                [str(prefix / "bin"), str(Path(tools.need("uv")).parent), os.defpath]
            ),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            # Were a test to forget its index, this keeps it off the network.
            "PIP_INDEX_URL": (home / "no-index").as_uri(),
            "UV_INDEX_URL": (home / "no-index").as_uri(),
        }
        if installer != "uv":
            (self.site / "pip.pth").write_text(str(pips[installer]))

    def run(self, *command, **options):
        return tools.run(*command, base=self.variables, **{"cwd": self.prefix, **options})

    def pip(self, command, *arguments, **options):
        if self.installer == "uv":
            return self.run(
                tools.need("uv"), "pip", command, "--python", self.python, *arguments, **options
            )
        return self.run(self.python, "-m", "pip", command, *arguments, **options)

    def cli(self, *arguments, **options):
        return self.run(self.python, "-m", "ds_prebuilt_ops", *arguments, **options)

    def put(self, *wheels):
        """Install wheels at once, in the place of any other version."""
        for wheel in wheels:
            name = wheel.name.partition("-")[0]
            for old in [*self.site.glob(f"{name}-*.dist-info"), *self.site.glob(name)]:
                shutil.rmtree(old)
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(self.site)
            installer = self.installer.removeprefix("old-")
            (next(self.site.glob(f"{name}-*.dist-info")) / "INSTALLER").write_text(installer)
        return self

    def link(self, module):
        """Give it a package of the tests' own environment."""
        (self.site / module.__name__).symlink_to(module.__path__[0])
        return self

    def put_loader(self):
        return self.put(write_loader_wheel(self.prefix, loader_version))

    def versions(self, site=None):
        found = (
            Distribution.at(path.parent) for path in (site or self.site).glob("*-info/METADATA")
        )
        return {one.name: one.version for one in found}


@pytest.fixture(scope="session")
def pips(cache):
    def install(requirement):
        def fill(path):
            tools.run(sys.executable, "-m", "pip", "install", "--target", path, requirement)

        return cache.entry("test-pips", requirement, fill)

    return {"old-pip": install(f"pip=={OLD_PIP}"), "pip": install("pip")}


@pytest.fixture
def make_environment(tmp_path, pips):
    """Environments of one test share a home, and so the installers' caches."""
    (tmp_path / "home").mkdir()

    def make(installer="pip", *, prefix=None, base=sys.executable, flags=()):
        if prefix is None:
            prefix = tmp_path / f"env{len(list(tmp_path.glob('env*')))}"
            tools.run(base, "-m", "venv", "--without-pip", *flags, prefix)
        return Environment(prefix, installer, pips, tmp_path / "home")

    return make
