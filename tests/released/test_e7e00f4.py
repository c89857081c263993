"""What the release e7e00f4 wrote. The files in the folder of its name came from it."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from opfactory import matrix
from opfactory.blueprint import inputs_given, resolve
from opfactory.cell import Release
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.index import changes, outcomes
from opfactory.index.record import Record
from opfactory.index.requests import Requests
from opfactory.index.store import FolderStore
from released.test_cd38117 import holds

HERE = Path(__file__).with_name("e7e00f4")


def stored(name):
    return json.loads((HERE / name).read_text())


@pytest.mark.parametrize(("name", "kind"), [("manifest.json", Manifest), ("record.json", Record)])
def test_its_files_open_whole(name, kind):
    assert holds(json.loads(kind.loads((HERE / name).read_bytes()).dumps()), stored(name))


def test_its_requests_and_outcomes_open_whole(tmp_path):
    shutil.copy(HERE / "request.json", tmp_path)
    (tmp_path / outcomes.FOLDER).mkdir()
    shutil.copy(HERE / "outcome.json", tmp_path / outcomes.FOLDER)
    (request,), (outcome,) = Requests(tmp_path).every(), outcomes.failures(FolderStore(tmp_path))
    assert holds({"format": 1, **asdict(request)}, stored("request.json"))
    assert holds({"format": 1, **asdict(outcome)}, stored("outcome.json"))


def test_its_cell_is_not_built_again_but_is_known_to_be_faulty(job):
    record = Record.loads((HERE / "record.json").read_bytes())
    axes = record.binary.axes | {"deepspeed": Release("0.20.3")}
    blueprint = resolve(job, matrix.lone_cell(axes, [], ["training"], 1, job.recipes))
    assert blueprint.filename == record.filename
    inputs = record.binary.inputs
    assert changes.between(inputs, inputs_given(job, blueprint, inputs)) == []
    assert (
        "last bits"
        in job.recipes.faults_of(record.binary.target, record.binary.ops, record.binary.inputs)[0]
    )
    assert job.recipes.faults_of(record.binary.target, record.binary.ops, blueprint.inputs) == []
