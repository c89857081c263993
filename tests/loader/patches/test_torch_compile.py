"""Which of DeepSpeed's functions a GPU node compiles, by the compilers that it has."""

import sys
from types import SimpleNamespace

import pytest

from opfactory.ds_prebuilt_ops import loading
from opfactory.ds_prebuilt_ops.errors import UsageError
from opfactory.ds_prebuilt_ops.loading import TORCH_COMPILE, compilers
from opfactory.ds_prebuilt_ops.patches import torch_compile

MUON, MOE = "deepspeed.runtime.zero.muon.original_muon", "deepspeed.moe.sharded_moe"


class Tensor:
    device = SimpleNamespace(type="cuda")


@pytest.fixture
def run(monkeypatch, tmp_path):
    torch = SimpleNamespace(Tensor=Tensor, compiler=SimpleNamespace(is_compiling=bool))
    monkeypatch.setitem(sys.modules, "torch", torch)
    (tmp_path / "Python.h").touch()
    for name, value in {"PATH": tmp_path, "CPATH": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("CC", "CXX", TORCH_COMPILE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(compilers, "package_folder", lambda _: tmp_path)
    monkeypatch.setattr(loading, "_said", set())

    def run(module, programs, has_helper=False):
        for name in programs:
            (tmp_path / name).touch(0o755)
        in_c = [] if has_helper else ["Triton's C helper"]
        monkeypatch.setattr(compilers.triton, "compiled_in_c", lambda *_: in_c)

        def plain(_):
            return "eager"

        plain.__module__ = module
        return torch_compile._at_first_call(lambda _: lambda _: "compiled", plain)(Tensor())

    return run


@pytest.mark.parametrize(
    ("module", "programs", "has_helper", "expected"),
    [
        (MUON, [], False, "eager"),
        (MUON, [], True, "compiled"),
        (MUON, ["gcc"], False, "compiled"),
        (MOE, ["gcc"], False, "eager"),
        (MOE, ["g++"], True, "compiled"),
        (MOE, ["gcc", "g++"], False, "compiled"),
    ],
)
def test_each_needs_only_its_own_compilers(run, caplog, module, programs, has_helper, expected):
    assert run(module, programs, has_helper) == expected
    assert ("run eagerly" in caplog.text) == (expected == "eager")


def test_a_user_can_fix_the_choice(run, monkeypatch, caplog):
    monkeypatch.setenv(TORCH_COMPILE, "on")
    assert run(MUON, []) == "compiled"
    monkeypatch.setenv(TORCH_COMPILE, "Off")
    assert run(MUON, ["gcc"]) == "eager"
    assert caplog.text == ""
    monkeypatch.setenv(TORCH_COMPILE, "eager")
    with pytest.raises(UsageError, match="on, off or auto"):
        run(MUON, [])
