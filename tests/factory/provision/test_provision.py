import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from opfactory.cache import Cache
from opfactory.cell import Checkout, GitRevision, host_arch
from opfactory.ds_prebuilt_ops.spec.environment import read_torch
from opfactory.errors import FactoryError
from opfactory.provision import deepspeed, torch
from support import real, standins


@pytest.fixture
def job(job, tmp_path, monkeypatch):
    """A job with its own cache, whose pip settings and PyTorch index are two empty folders."""
    for name in ("users", "pytorch/cu126/torch"):
        (tmp_path / name).mkdir(parents=True)
    standins.package(tmp_path / "users", "setuptools", "80.0", {})
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "users"))
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "none").as_uri())
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    index = job.recipes.torch.model_copy(update={"index": (tmp_path / "pytorch").as_uri()})
    return replace(job, cache=Cache(tmp_path / "cache"), recipes=replace(job.recipes, torch=index))


def install_torch(job, cuda):
    return read_torch(
        torch.install(job, Path(sys.executable), "2.13.0", cuda, host_arch()) / "torch"
    )


def test_torch_comes_through_pips_settings_then_from_pytorchs_index(job, tmp_path):
    standins.torch(tmp_path / "users", "2.13.0", "13.0")
    standins.torch(tmp_path / "users", "2.13.0+cpu")
    page = tmp_path / "pytorch/cu126/torch"
    wheel = standins.torch(page, "2.13.0+cu126", "12.6")
    (page / "index.html").write_text(f'<a href="{wheel.as_uri()}">torch</a>')
    assert [install_torch(job, cuda).cuda for cuda in ("13.0", "12.6")] == ["13.0", "12.6"]
    with pytest.raises(FactoryError, match=r"(?s)found no torch==2.13.0\+cu132.*PIP_FIND_LINKS"):
        install_torch(job, "13.2")


def test_a_torch_of_another_flavour_is_refused_and_not_kept(job, tmp_path):
    standins.torch(tmp_path / "users", "2.13.0", "12.6")
    with pytest.raises(FactoryError, match=r"gave torch 2.13.0\+cu126"):
        install_torch(job, "13.0")
    standins.torch(tmp_path / "users", "2.13.0", "13.0")
    assert install_torch(job, "13.0").cuda == "13.0"


def test_a_fork_is_known_by_its_op_sources(job, tmp_path):
    tree = tmp_path / "fork"
    with pytest.raises(FactoryError, match="not a DeepSpeed checkout"):
        deepspeed.fetch(job, Checkout(tree))
    for name in ("setup.py", "version.txt", "op_builder/a.py", "csrc/a.cpp"):
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text("0.20.4")

    def commit():
        real.commit_all(tree)
        return deepspeed.fetch(job, GitRevision(str(tree), "main"))

    first = commit()
    assert (first.version, first.is_release) == ("0.20.4", False)
    assert first.fingerprint == deepspeed.fetch(job, Checkout(tree)).fingerprint
    (tree / "csrc/a.cpp").write_text("changed")
    second = commit()
    (tree / "deepspeed/inference/v2").mkdir(parents=True)
    (tree / "deepspeed/inference/v2/a.cu").write_text("new")
    (
        next(job.cache.root.glob("git/*/HEAD")).parent / "index.lock"
    ).touch()  # As a killed git leaves it.
    third = commit()
    assert len({first.fingerprint, second.fingerprint, third.fingerprint}) == 3
    assert deepspeed.fetch(job, GitRevision(str(tree), "HEAD")) == third
    with pytest.raises(FactoryError, match="no branch, tag or commit mian"):
        deepspeed.fetch(job, GitRevision(str(tree), "mian"))

    (tree / "deepspeed/ops/csrc").mkdir(parents=True)
    with pytest.raises(FactoryError, match="Make it a link"):
        deepspeed.fetch(job, Checkout(tree))
