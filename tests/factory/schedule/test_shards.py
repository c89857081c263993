import json
from collections import Counter

import pytest

from opfactory import matrix
from opfactory.errors import InputError
from opfactory.schedule.fanout import effort
from opfactory.schedule.shards import Shard
from support import tools


@pytest.fixture(scope="module")
def cells(recipes):
    return matrix.expand(
        matrix.read(tools.REPOSITORY / "matrix.yaml", "exact", recipes), recipes
    ).cells


def test_the_shipped_matrix_splits_evenly_and_each_torch_is_downloaded_once(cells):
    shards = [Shard(number, 8).take(cells) for number in range(1, 9)]
    assert Counter(cell for shard in shards for cell in shard) == Counter(cells)
    loads = [sum(map(effort, shard)) for shard in shards]
    assert max(loads) < 1.25 * min(loads)
    torches = [{(cell.torch, cell.cuda, cell.arch) for cell in shard} for shard in shards]
    assert sum(map(len, torches)) == len(set().union(*torches))


def test_the_pythons_of_one_stack_stay_together_when_a_torch_has_to_be_split(cells):
    own = [
        cell
        for cell in cells
        if (cell.torch, cell.cuda, cell.arch) == ("2.14.1", "13.0", "x86_64")
        and str(cell.deepspeed) >= "0.18.9"  # These have every Python.
    ]
    shards = [Shard(number, 4).take(own) for number in range(1, 5)]
    assert [len({cell.deepspeed for cell in shard}) for shard in shards] == [1] * 4


def test_machines_agree_wherever_the_matrix_is(opfactory, tmp_path):
    def shard(folder, text, seed):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "matrix.yaml").write_text(
            "deepspeed: [{path: ../m}, {path: own}]\npython: 3.11\ntorch: 2.13.0+cpu\n"
        )
        command = ["plan", "--format=json", "--shard", text]
        output = opfactory(*command, cwd=tmp_path / folder, env={"PYTHONHASHSEED": seed}).stdout
        return [cell["deepspeed"].rpartition("/")[2] for cell in json.loads(output)]

    assert shard("a", "1/3", 1) + shard("z", "2/3", 2) == ["m", "own"]
    assert shard("a", "3/3", 3) == []
    assert (
        "No cell is left to build"
        in opfactory("build", "--matrix", "--shard=3/3", cwd=tmp_path / "a").stderr
    )


@pytest.mark.parametrize("text", ["0/4", "5/4", "1", "a/b", "1/0", "1/999999"])
def test_a_bad_shard(text):
    with pytest.raises(InputError, match="write it as I/N"):
        Shard.parse(text)
