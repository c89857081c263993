import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opfactory import matrix
from opfactory.blueprint import inputs_given, resolve
from opfactory.cell import InstalledTorch, Release
from opfactory.index import changes
from support import tiny


@pytest.fixture
def cell(recipes):
    axes = {"deepspeed": Release("0.20.3"), "python": "3.12", "torch": "2.13.0", "cuda": "cpu"}
    return matrix.lone_cell(axes | {"arch": "x86_64"}, [], ["training"], 1, recipes)


def vendors(sha256="a"):
    torch = SimpleNamespace(fingerprint="f" * 64, version="2.13.0a0+nv")
    found = SimpleNamespace(torch=torch, torch_sha256=sha256 * 64)
    return InstalledTorch(found, is_private=True)


def test_a_usual_wheel_does_not_pass_for_a_plain_one(job, cell):
    usual, plain = (resolve(replace(job, plain=value), cell).inputs for value in (False, True))
    assert changes.between(usual, plain) == ["plain: was False, is now True"]
    assert changes.between(plain, usual) == []


def test_a_private_torch_is_an_input(job, cell):
    old, new = (resolve(job, replace(cell, torch_origin=vendors(one))).inputs for one in "ab")
    assert changes.between(old, new) == [f"torch: was {'a' * 12}, is now {'b' * 12}"]


def test_a_set_that_was_published_without_the_old_evoformer_is_not_built_again(job, recipes):
    axes = {"deepspeed": Release("0.16.9"), "python": "3.12", "torch": "2.6.0", "cuda": "12.4"}
    cell = matrix.lone_cell(axes | {"arch": "x86_64"}, ["9.0"], ["all"], 1, recipes)
    now, held = resolve(job, cell), [op for op in cell.ops if op != "evoformer_attn"]
    assert inputs_given(job, now, {"ops": cell.ops}) == now.inputs
    assert inputs_given(job, now, {"ops": held})["ops"] == held != now.inputs["ops"]
    assert inputs_given(job, now, {"ops": held, "sets": ["all"]})["ops"] == held
    assert inputs_given(job, now, {"ops": held, "sets": ["training"]}) == now.inputs
    named = resolve(job, replace(cell, named_ops=("evoformer_attn",)))
    assert inputs_given(job, named, {"ops": held}) == named.inputs


def test_an_op_that_one_release_cannot_compile_stays_for_the_others(job, tmp_path):
    keys = {"deepspeed": ["0.18.9", "0.19.6", "0.20.4"], "python": "any", "torch": "any"}
    (tmp_path / "matrix.yaml").write_text(json.dumps(keys | {"cuda": "12.8", "ops": "all"}))
    parts = resolve(job, tiny.cell_of(job, tmp_path)).parts
    assert ["fp_quantizer" in part.cell.ops for part in parts] == [True, False, True]


def test_an_older_gcc_is_only_for_the_cells_that_need_it_and_outdates_no_wheel(job, recipes):
    def blueprint(op, torch):
        axes = {"deepspeed": Release("0.16.9"), "python": "3.11", "torch": torch, "cuda": "12.1"}
        return resolve(job, matrix.lone_cell(axes | {"arch": "x86_64"}, ["8.0"], [op], 1, recipes))

    usual, older = "gxx_impl_linux-64 12.4.*", "gxx_impl_linux-64 11.4.*"
    assert usual in blueprint("fused_adam", "2.2.2").inputs["toolchain"]
    assert usual in blueprint("inference_core_ops", "2.3.1").inputs["toolchain"]
    now = blueprint("inference_core_ops", "2.2.2")
    assert older in now.inputs["toolchain"]
    released = inputs_given(job, now, {})
    # As factory 0.1.0 wrote them.
    assert (released["toolchain"][0], released["recipes"]) == (usual, "e9ad8429cc91")
