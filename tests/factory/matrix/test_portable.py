import json

import pytest

from opfactory import blueprint, matrix
from opfactory.errors import InputError
from opfactory.farm import fanout

ANY = {"deepspeed": ["0.20.3", "0.15.0"], "python": "any", "torch": "any", "cuda": "cpu"}


@pytest.fixture
def plan(tmp_path, recipes):
    def plan(*only, **keys):
        (tmp_path / "matrix.yaml").write_text(json.dumps(ANY | keys))
        whole = matrix.expand(matrix.read(tmp_path / "matrix.yaml", None, recipes), recipes)
        return matrix.select(whole, only, recipes)

    return plan


def test_all_releases_go_into_one_cell_for_each_machine_type(plan, job):
    x86, arm = plan(arch=["x86_64", "aarch64"], python="Any").cells
    assert (x86.axes["deepspeed"], arm.name) == ("0.15.0,0.20.3", "portable-aarch64")
    assert dict(x86.omitted)["quantizer"] == "only exact wheels have it"
    resolved = blueprint.resolve(job, x86)
    assert resolved.filename == "ds_prebuilt_ops_portable-1-cp310-abi3-manylinux_2_28_x86_64.whl"
    assert ["pin_memory" in part.cell.ops for part in resolved.parts] == [False, True]


def test_an_op_brings_those_that_it_loads(plan):
    assert plan(ops="async_io").cells[0].ops == ("async_io", "pin_memory")


def test_exact_cells_stand_beside_it(plan):
    found = plan(python=["3.11", "any"], torch=["2.13.0", "any"])
    assert [cell.is_portable for cell in found.cells] == [False, False, True]
    assert "go only with each other" in found.notes[0].text


@pytest.mark.parametrize("only", ["deepspeed=0.15.0", "deepspeed=>=0.15", "torch=any"])
def test_it_is_selected_whole(plan, only):
    assert plan(only).cells == plan().cells


def test_a_ci_job_selects_it(plan):
    ((words,),) = (batch.selections for batch in fanout.batches(plan().cells))
    assert plan(*words[1::2]).cells == plan().cells


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"cuda": "12.8"}, "needs `cuda: cpu`"),
        ({"cuda": "pypi"}, "needs `cuda: cpu`"),
        ({"python": "3.11"}, "only with each other"),
        ({"deepspeed": "0.14.5"}, "releases >=0.15, and not 0.14.5"),
        ({"deepspeed": {"path": "fork"}}, "releases >=0.15, and not path:"),
        ({"ops": ["cpu_adam", "quantizer"]}, "quantizer, but only exact wheels have it"),
        ({"deepspeed": "0.15.0", "ops": "pin_memory"}, "none of these releases has it"),
        ({"include": {"deepspeed": "0.15.0", "revision": 2}}, "they differ in `revision`"),
    ],
)
def test_what_cannot_be_portable_is_refused(plan, keys, message):
    with pytest.raises(InputError, match=message):
        plan(**keys)
