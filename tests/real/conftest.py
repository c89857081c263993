import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import real, tools


@dataclass
class Build:
    folder: Path
    factory: Path
    variables: dict
    result: object = None

    def run(self, *arguments, env=None, **options):
        variables = {**self.variables, **(env or {})}
        return tools.run(self.factory, *arguments, cwd=self.folder, env=variables, **options)

    @property
    def wheel(self):
        (wheel,) = self.folder.glob("dist/packages/ds_prebuilt_ops_bin-*.whl")
        return wheel


@pytest.fixture(scope="session")
def tree(tmp_path_factory):
    """A copy of the factory's source as it is now."""
    folder = tmp_path_factory.mktemp("tree")
    for name in ("builder", "recipes", "docker"):
        if (tools.REPOSITORY / name).exists():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(tools.REPOSITORY / name, folder / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(tools.REPOSITORY / name, folder)
    return folder


@pytest.fixture(scope="session")
def broken(tmp_path_factory):
    """A folder of compilers that fail."""
    folder = tmp_path_factory.mktemp("broken-toolchain")
    for name in ("cc", "c++", "gcc", "g++", "as", "ld", "strip", "nvcc", "ninja"):
        (folder / name).symlink_to(tools.need("false"))
    return folder


@pytest.fixture(scope="session")
def new_build(broken, tmp_path_factory):
    """Return a function that installs the factory on a machine whose own toolchain is broken."""
    variables = {
        "PATH": f"{broken}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(["CC", "CXX", "CUDA_HOME"], broken / "cc"),
        **dict.fromkeys(["CFLAGS", "CXXFLAGS", "LDFLAGS"], "-march=native --no-such-flag"),
    }

    def make(requirement, env=None):
        folder = tmp_path_factory.mktemp("build")
        shutil.copy(tools.REPOSITORY / "matrix.yaml", folder)
        build = Build(folder, real.install_factory(folder / "factory", requirement), variables)
        build.result = build.run(*real.QUICK, env=env)
        return build

    return make


@pytest.fixture(scope="session")
def quick(new_build, tree, tmp_path_factory):
    """The quick cell, built by a factory that was installed from its wheel."""
    folder = tmp_path_factory.mktemp("factory-wheel")
    tools.run(sys.executable, "-m", "build", "--outdir", folder, tree)
    return new_build(next(folder.glob("*.whl")))


@pytest.fixture(scope="session")
def trainer(quick, job, tmp_path_factory):
    trainer = real.Trainer(tmp_path_factory.mktemp("trainer"), job)
    return trainer.pip("install", "deepspeed==0.20.3").install_as_printed(quick.result)


@pytest.fixture(scope="session")
def no_qemu(broken, tmp_path_factory):
    """Variables that spare a build its slowest check, which other tests cover."""
    folder = tmp_path_factory.mktemp("path")
    for found in filter(None, map(shutil.which, ("bash", "git", "sh", "mount"))):
        (folder / Path(found).name).symlink_to(found)
    return {"PATH": f"{broken}{os.pathsep}{folder}"}


@pytest.fixture
def fork(job, tmp_path):
    return real.checkout(job, tmp_path / "fork")
