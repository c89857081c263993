import pytest

from opfactory import matrix
from opfactory.scan import survey
from support import standins


@pytest.mark.parametrize(
    ("name", "text", "release"),
    [
        ("requirements.txt", "deepspeed>=0.16,<0.17\n", "0.16.9"),
        ("requirements.txt", "deepspeed==0.18.4\ntorch>=2\n", "0.18.4"),
        ("requirements.txt", "deepspeed==0.18.4\ntorch==2.9.1\n", "0.18.4"),
        ("requirements.txt", "deepspeed==0.99.0\ntorch @ git+https://host/torch\n", "0.99.0"),
        ("environment.yml", "dependencies: [pytorch=2.4, {pip: [deepspeed==0.15.4]}]", "0.15.4"),
        ("pyproject.toml", '[project]\ndependencies = ["deepspeed~=0.17.0"]\n', "0.17.6"),
        ("requirements.txt", "deepspeed<0.15\n", "0.14.5"),
        ("requirements.txt", "deepspeed<0.12.4\n", None),
        ("requirements.txt", "deepspeed==0.18.4\ndeepspeed==0.18.5\n", None),
        ("requirements.txt", "deepspeed==0.18.4\ntorch<2.1\n", None),
        ("requirements.txt", "deepspeed @ git+https://host/fork\n", None),
        ("requirements.txt", "-i https://download.pytorch.org/whl/rocm6.4\ndeepspeed\n", None),
        ("environment.yml", "dependencies: [pytorch=1.13, {pip: [deepspeed]}]", None),
        ("environment.yml", "dependencies: [python=3.9, {pip: [deepspeed]}]", None),
    ],
)
def test_what_is_left_open_is_no_obstacle(recipes, tmp_path, name, text, release):
    (tmp_path / name).write_text(text)
    found = survey([tmp_path], recipes)
    assert found.portable == ({release: [tmp_path / name]} if release else {})
    assert (len(found.only_portable), len(found.unclear)) == ((1, 0) if release else (0, 1))


def test_an_environment_with_a_vendors_torch_is_served(recipes, make_environment, tmp_path):
    torch = standins.torch(tmp_path, "2.10.0a0+b4e4ee8.nv25.12", "13.1")
    user = make_environment().put(torch, standins.deepspeed(tmp_path, "0.20.2"))
    assert survey([user.prefix], recipes).portable == {"0.20.2": [user.prefix]}


def test_it_is_said_first_and_its_cell_is_there_only_where_needed(opfactory, recipes, tmp_path):
    def cells():
        result = opfactory("scan", tmp_path / "team")
        assert result.stderr.startswith("the portable wheel serves: ")
        (tmp_path / "matrix.yaml").write_text(result.stdout)
        plan = matrix.expand(matrix.read(tmp_path / "matrix.yaml", None, recipes), recipes)
        return [(str(cell.deepspeed), cell.torch) for cell in plan.cells]

    (tmp_path / "team/a").mkdir(parents=True)
    (tmp_path / "team/a/.python-version").write_text("3.12")
    (tmp_path / "team/a/requirements.txt").write_text("deepspeed==0.20.2\ntorch==2.13.0\n")
    assert cells() == [("0.20.2", "2.13.0")]
    (tmp_path / "team/requirements.txt").write_text("deepspeed<0.17\n")
    assert cells() == [("0.20.2", "2.13.0"), ("0.16.9,0.20.2", "any")]
