import re

from opfactory import matrix


def cells(path, recipes):
    return matrix.expand(matrix.read(path, None, recipes), recipes).cells


def test_it_writes_one_portable_cell_and_an_example_that_works(opfactory, recipes, tmp_path):
    said = opfactory("init", "my index", cwd=tmp_path).stdout
    assert said.endswith("my index' && opfactory build --matrix\nopfactory serve\n")
    path = tmp_path / "my index/matrix.yaml"
    (cell,) = cells(path, recipes)
    assert cell.name.startswith("portable-")
    assert {"cpu_adam", "quantizer"} <= set(cell.ops)
    path.write_text(re.sub(r"(?m)^# (include:|  -)", r"\1", path.read_text()))
    exact, portable = cells(path, recipes)
    assert portable == cell
    assert "transformer_inference" in exact.ops


def test_it_never_overwrites(opfactory, tmp_path):
    (tmp_path / "matrix.yaml").write_text("mine")
    assert "there already" in opfactory("init", cwd=tmp_path, status=2).stderr
    assert "Name another folder" in opfactory("init", tmp_path / "matrix.yaml/x", status=2).stderr
    assert (tmp_path / "matrix.yaml").read_text() == "mine"
