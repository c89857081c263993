"""A patched DeepSpeed, none at all, ROCm's torch, and a network without conda-forge."""

import zipfile

import pytest

from opfactory.ds_prebuilt_ops.spec.environment import read_deepspeed
from opfactory.errors import FactoryError
from opfactory.install import building
from opfactory.provision import deepspeed, stock
from opfactory.provision.deepspeed import Source
from support import servers, standins
from support import small_deepspeed as small

PATCH = "\n# A distribution's patch.\n"
FORK = "    flags = ['-O3', '-ffast-math']\n"


@pytest.fixture
def user(make_environment, tmp_path):
    return make_environment().put(small.torch(tmp_path, "2.13.0+cpu"), small.wheel(tmp_path))


@pytest.fixture
def release(monkeypatch, tmp_path):
    """Makes the stand-in what PyPI has of DeepSpeed 0.20.2."""

    def publish(*requires):
        folder, tree = tmp_path / "pypi", tmp_path / "tree"
        folder.mkdir()
        wheel = small.wheel(folder, requires=requires)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tree)
        for name in ("csrc", "op_builder"):
            (tree / name).symlink_to(f"deepspeed/ops/{name}")
        (tree / "setup.py").write_text("install_requires.append('nvidia-ml-py')")
        monkeypatch.setattr(deepspeed, "fetch", lambda *_: Source(tree, "0.20.2", "0", True))
        monkeypatch.setattr(deepspeed, "setuptools", lambda *_: folder)
        monkeypatch.setattr(stock, "wheel", lambda *_: wheel)

    return publish


@pytest.fixture
def cells(monkeypatch):
    """Notes each cell that is to be built, and builds none."""
    noted = []

    def build(job, cell, finish=None):
        noted.append(cell)
        raise FactoryError("noted")

    monkeypatch.setattr(building, "build_cell", build)
    return noted


def edit(user, name, text):
    with (user.site / "deepspeed/ops/op_builder" / name).open("a") as file:
        file.write(text)


def test_a_wheel_stays_under_a_patch_that_changes_no_flag(
    user, command, release, cells, cpu_probe, tmp_path
):
    release()
    small.put_portable(user, tmp_path, cpu_probe, [small.op("cpu_adam"), small.op("cpu_lion")])
    install = ["install", user.prefix, "--ops=cpu_adam,cpu_lion"]
    edit(user, "builder.py", PATCH)
    assert command(*install).stdout.startswith("already installed: the portable wheel")
    edit(user, "cpu_lion.py", FORK)
    command(*install, status=1)
    assert [(cell.torch, cell.ops) for cell in cells] == [
        ("any", ("cpu_lion",)),
        ("2.13.0", ("cpu_lion",)),
    ]


def test_under_such_a_patch_the_release_is_what_is_built(user, command, release, cells):
    release()
    edit(user, "builder.py", PATCH)
    command("install", user.prefix, "--ops=async_io", status=1)
    portable, exact = cells
    assert (portable.torch, type(exact.deepspeed).__name__) == ("any", "Release")


def test_rocm_gets_a_portable_wheel_of_host_ops(user, command, release, cells, tmp_path):
    release()
    user.put(small.torch(tmp_path, "2.13.0+rocm7.0", hip="7.0.1"))
    refusal = command("install", user.prefix, "--ops=fused_lamb", status=2).stderr
    assert "the loader lets DeepSpeed compile it" in refusal
    assert "mode fallback" in command("install", user.prefix, status=2).stderr  # No exact one.
    (cell,) = cells
    assert (cell.torch, cell.cuda) == ("any", "cpu")
    assert {"async_io", "cpu_adam", "utils"} <= set(cell.ops)


def test_rocm_needs_nothing_more_than_that(user, command, cells, cpu_probe, tmp_path):
    user.put(small.torch(tmp_path, "2.13.0+rocm7.0", hip="7.0.1"))
    small.put_portable(user, tmp_path, cpu_probe, [small.op("async_io"), small.op("pin_memory")])
    user.cli("mode", "fallback")
    assert command("install", user.prefix, "--ops=async_io").stdout.endswith("No problem found.\n")


def test_the_environments_kept_mode_counts(user, command, release, cells, cpu_probe, tmp_path):
    release()
    small.put_portable(user, tmp_path, cpu_probe, [small.op("async_io"), small.op("pin_memory")])
    user.cli("mode", "fallback")
    command("install", user.prefix, "--ops=async_io", status=1)
    assert cells[-1].torch == "2.13.0"


def test_deepspeed_is_installed_where_it_is_absent_and_torch_stays(
    make_environment, command, release, team, monkeypatch, tmp_path
):
    others = tmp_path / "others"
    others.mkdir()
    standins.torch(others, "2.14.1", "13.0")
    for name in ("hjson", "nvidia-ml-py"):
        standins.package(others, name, "1", {})
    monkeypatch.setenv("PIP_FIND_LINKS", str(others))
    release("hjson", "torch>=2", "absent; extra == 'dev'")
    team.publish(1, standins.target(cuda="13.0"))
    user = make_environment().put(small.torch(tmp_path, "2.13.0", "13.0"))
    assert "--deepspeed 0." in command("install", user.prefix, status=2).stderr

    install = ["install", user.prefix, "--index-url", team.url, "--deepspeed"]
    assert "Installed DeepSpeed 0.20.2" in command(*install, "0.20.2").stdout
    versions = user.versions()
    assert versions["torch"] == "2.13.0"
    assert {"hjson", "nvidia-ml-py", "ds-prebuilt-ops-bin"} <= versions.keys()
    assert "deepspeed==0.20.2" in user.pip("freeze").stdout

    assert command(*install, "0.20.2").stdout.startswith("already installed")
    assert "never replaced" in command(*install, "0.20.3", status=2).stderr
    assert "like 0.20.3" in command(*install, "../0.20", status=2).stderr
    assert read_deepspeed(user.site / "deepspeed").version == "0.20.2"


def test_a_release_that_needs_another_torch_changes_nothing(
    make_environment, command, release, tmp_path
):
    release("torch>=3")
    user = make_environment().put(small.torch(tmp_path, "2.13.0+cpu"))
    refusal = command("install", user.prefix, "--deepspeed=0.20.2", status=2).stderr
    assert "needs torch>=3, and torch is 2.13.0" in refusal
    assert user.versions().keys() == {"torch"}


def test_without_conda_forge_nothing_else_is_downloaded(user, command, monkeypatch):
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://127.0.0.1:{servers.free_port()}")
    for words in ([user.prefix], ["--deepspeed=0.20.2", "--wheelhouse=wheels"]):
        said = command("install", *words, status=1).stderr
        assert "conda-forge cannot be reached at http://127.0.0.1" in said
        assert "downloading" not in said
