import json

import pytest

from opfactory import matrix
from opfactory.cell import AXES
from support.tools import REPOSITORY


@pytest.fixture(scope="module", params=["exact", "pypi"])
def cells(request, recipes):
    shipped = matrix.read(REPOSITORY / "matrix.yaml", request.param, recipes)
    return matrix.expand(shipped, recipes).cells


def values(cells):
    return {(axis, cell.axes[axis]) for cell in cells for axis in AXES}


def test_every_value_occurs_in_about_as_few_cells_as_the_longest_axis_has(cells):
    sample = matrix.sample(cells)
    assert values(sample) == values(cells)
    assert len(sample) <= len({cell.torch for cell in cells}) + 2


def test_it_has_the_corners(cells):
    pairs = {(str(cell.deepspeed), cell.torch) for cell in matrix.sample(cells)}
    assert {("0.16.9", "2.16.0"), ("0.20.3", "2.6.0")} <= pairs


def test_it_does_not_depend_on_the_order_of_the_matrix(cells):
    assert set(matrix.sample(cells[::-1])) == set(matrix.sample(cells))


def test_the_command_samples_what_only_has_selected(opfactory):
    flags = ["--profile=exact", "--sample", "--only", "cuda=cpu", "--format", "json"]
    planned = json.loads(opfactory("plan", *flags, cwd=REPOSITORY).stdout)
    assert {cell["cuda"] for cell in planned} == {"cpu"}
    assert len({cell["torch"] for cell in planned}) == len(planned) == 11
