"""What the release a3b790a wrote, and its recipes as a user would have copied them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from opfactory import recipes as recipe_files
from opfactory.blueprint import inputs_given, resolve
from opfactory.ds_prebuilt_ops.spec import faults
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.errors import InputError
from opfactory.index import changes
from opfactory.index.record import Record
from opfactory.install import wheelhouse
from released.test_cd38117 import holds
from support import tiny

HERE = Path(__file__).with_name("a3b790a")


@pytest.mark.parametrize(("name", "kind"), [("manifest.json", Manifest), ("record.json", Record)])
def test_its_files_open_whole(name, kind):
    data = (HERE / name).read_bytes()
    assert holds(json.loads(kind.loads(data).dumps()), json.loads(data))


def test_its_portable_cell_is_not_built_again_but_is_known_to_be_faulty(job):
    record = Record.loads((HERE / "record.json").read_bytes())
    cell = replace(tiny.cell_of(job, HERE), arch=record.binary.target.arch)
    blueprint = resolve(job, cell)
    assert blueprint.filename == record.filename
    inputs = record.binary.inputs
    assert changes.between(inputs, inputs_given(job, blueprint, inputs)) == []
    assert "signal" in faults.of(Manifest.loads((HERE / "manifest.json").read_bytes()), "cpu_adam")


def test_its_wheelhouse_can_be_filled_again(tmp_path):
    shutil.copy(HERE / "requirements.txt", tmp_path)
    wheelhouse.check(tmp_path)
    assert (tmp_path / "requirements.txt").read_bytes() == (HERE / "requirements.txt").read_bytes()


@pytest.mark.parametrize("names", [["ops"], ["portable"], ["ops", "portable", "shortcuts.add"]])
def test_its_recipes_give_the_portable_ops_that_they_list(names, recipes, tmp_path, monkeypatch):
    for name in names:
        shutil.copy(HERE / f"recipes/{name}.yaml", tmp_path)
    monkeypatch.setenv("OPFACTORY_RECIPES", str(tmp_path))
    ours, theirs = (
        {name: (op.portable, op.cuda_half) for name, op in one.ops.ops.items() if op.portable}
        for one in (recipes, recipe_files.load())
    )
    listed = set(recipes.op_sets["training"]) - {"reflow_cpu_adam", "reflow_cpu_lion"}
    assert theirs == {name: ours[name] for name in (listed if "portable" in names else ours)}


def test_an_addition_to_its_list_of_portable_ops_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("OPFACTORY_RECIPES", str(tmp_path))
    (tmp_path / "portable.add.yaml").write_text("gpu_ops: [fused_glu]")
    ops = recipe_files.load().ops.ops
    assert (ops["fused_glu"].portable, ops["cpu_adam"].portable) == ("gpu", "host")
    (tmp_path / "portable.add.yaml").write_text("gpu_ops: [fused_gl]")
    with pytest.raises(InputError, match="Did you mean 'fused_glu'"):
        recipe_files.load()
