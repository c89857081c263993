"""The lock file, against stand-ins in a folder and against conda-forge."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from opfactory.cache import Cache
from opfactory.cache.lockfile import Lock
from opfactory.cell import GitRevision
from opfactory.errors import FactoryError, InputError
from opfactory.provision import conda, deepspeed, pip
from support import real, standins


@pytest.fixture
def new_job(job, tmp_path, monkeypatch):
    """Return a function that gives a job as on another machine, with the lock file as it is."""
    (tmp_path / "pypi").mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "pypi"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")

    def make(cache, matrix="matrix.yaml", **changes):
        lock = Lock.beside(tmp_path / matrix)
        return replace(job, cache=Cache(tmp_path / cache), lock=lock, **changes)

    return make


@pytest.fixture
def release(tmp_path):
    def publish(version, text):
        standins.package(tmp_path / "pypi", "top", "1", {}, ["leaf"])
        standins.package(tmp_path / "pypi", "leaf", version, {"leaf.txt": text.encode()})

    return publish


def leaf(job):
    return (
        pip.site(job, "top", "top", ["top"], Path(sys.executable)).path / "leaf.txt"
    ).read_text()


def test_dependencies_stay_as_pinned_and_a_changed_file_stops_the_build(new_job, release, tmp_path):
    release("1", "first")
    assert leaf(new_job("a")) == "first"
    text = (tmp_path / "matrix.lock").read_text()
    assert [pin["name"] for pin in json.loads(text)["groups"]["packages/top"]] == ["leaf", "top"]
    assert str(tmp_path) not in text

    release("2", "second")
    assert leaf(new_job("b", "other.yaml")) == "second"
    assert leaf(new_job("b")) == "first"
    assert leaf(new_job("b", "other.yaml")) == "second"

    release("1", "tampered")
    with pytest.raises(FactoryError, match=r"leaf does not match its hash in .*matrix.lock"):
        leaf(new_job("c"))
    assert (tmp_path / "matrix.lock").read_text() == text
    assert not list(tmp_path.glob("c/**/leaf.txt"))


def test_offline_uses_the_cache_or_names_fetch(new_job, release, tmp_path):
    release("1", "first")
    with pytest.raises(FactoryError, match="Run `opfactory fetch`"):
        leaf(new_job("a", offline=True))
    leaf(new_job("a"))
    assert leaf(new_job("a", offline=True)) == "first"


def test_conda_packages_are_pinned_too(job, tmp_path):
    def install(cache):
        lock = Lock.beside(tmp_path / "matrix.yaml")
        return conda.install(replace(job, cache=cache, lock=lock), "small", ["tzdata"])

    (pin,) = install(job.cache).pins
    path = tmp_path / "matrix.lock"
    path.write_text(path.read_text().replace(pin["sha256"], "0" * 64))
    with pytest.raises(FactoryError, match="tzdata does not match its hash"):
        install(job.cache)


def test_a_branch_stays_at_its_pinned_commit(new_job, tmp_path):
    tree = tmp_path / "fork"
    for name in ("setup.py", "version.txt", "op_builder/a.py", "csrc/a.cpp"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("1.0")
    origin = GitRevision(str(tree), "main")
    real.commit_all(tree)
    deepspeed.fetch(new_job("a"), origin)
    (tree / "version.txt").write_text("2.0")
    real.commit_all(tree)
    assert deepspeed.fetch(new_job("b"), origin).version == "1.0"
    assert deepspeed.fetch(new_job("b", offline=True), origin).version == "1.0"
    assert deepspeed.fetch(new_job("b", "other.yaml"), origin).version == "2.0"


def test_of_two_builds_that_start_with_no_lock_the_second_takes_the_firsts_pins(new_job, release):
    first, second = new_job("a"), new_job("b")
    release("1", "first")
    assert leaf(first) == "first"
    release("2", "second")
    assert leaf(second) == "first"


def test_pips_settings_may_name_a_relative_folder(new_job, release, tmp_path, monkeypatch):
    release("1", "first")
    (tmp_path / "pip.py").write_text("raise SystemExit('not the real pip')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_FIND_LINKS", "pypi")
    assert leaf(new_job("a")) == "first"


def test_two_builds_keep_each_others_groups(new_job):
    first, second = new_job("a"), new_job("a")
    for job, name in ((first, "one"), (second, "two")):
        job.lock.record(name, [{"name": name, "version": "1", "sha256": "00"}])
    assert set(new_job("a").lock.groups) == {"one", "two"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"format": 3}', "Upgrade opfactory"),
        ('{"format": 1, "gro', "not a valid lock file"),
        ('{"format": 1, "groups": {"a": [{"name": "a"}]}}', "incomplete entry"),
    ],
)
def test_a_newer_or_damaged_lock_is_refused(tmp_path, text, expected):
    (tmp_path / "matrix.lock").write_text(text)
    with pytest.raises(InputError, match=expected):
        Lock.beside(tmp_path / "matrix.yaml")
