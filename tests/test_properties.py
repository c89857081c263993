"""What holds for any matrix, any index and any damage. The examples are the same on every run."""

import contextlib
import itertools
import json
import zipfile

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from opfactory import matrix
from opfactory.ds_prebuilt_ops.errors import ManifestError
from opfactory.ds_prebuilt_ops.resolver import rank
from opfactory.ds_prebuilt_ops.spec.environment import DeepSpeed, Environment, Torch
from opfactory.ds_prebuilt_ops.spec.fit import Target
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest
from opfactory.ds_prebuilt_ops.spec.names import MANIFEST_PATH
from opfactory.errors import InputError
from opfactory.matrix import schema
from opfactory.schedule.shards import Shard
from opfactory.verify import OpenWheel, wheel
from support import standins, tools

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

VALUES = {
    "deepspeed": ["0.18.4", "0.19.6", "0.20.3"],
    "python": ["3.9", "3.10", "3.14"],
    "torch": ["2.6.0", "2.9.1", "2.10.0", "2.14.1"],
    "cuda": ["cpu", "12.4", "12.8", "13.0"],
    "arch": ["x86_64", "aarch64"],
}
ONE = {axis: st.sampled_from(values) for axis, values in VALUES.items()}
AXES = st.fixed_dictionaries(
    {axis: st.lists(one, min_size=1, max_size=4) for axis, one in ONE.items()}
)
RULES = st.lists(st.fixed_dictionaries({}, optional=ONE).filter(bool), max_size=3)
SHIPPED = (tools.REPOSITORY / "matrix.yaml").read_bytes()


@pytest.fixture(scope="module")
def expand(tmp_path_factory, recipes):
    path = tmp_path_factory.mktemp("properties") / "matrix.yaml"

    def read(content, profile=None):
        unquoted = content if isinstance(content, bytes) else json.dumps(content).encode()
        path.write_bytes(unquoted.replace(b'"', b""))
        return matrix.expand(matrix.read(path, profile, recipes), recipes)

    return read


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return OpenWheel.read(standins.binary(tmp_path_factory.mktemp("binary"), standins.target()))


@seeded
@given(AXES, RULES)
def test_each_combination_is_a_cell_once_or_excluded_or_explained(expand, axes, exclude):
    axes = {axis: axes[axis] for axis in VALUES}
    plan = expand({**axes, "exclude": exclude})
    cells = [tuple(cell.axes.values()) for cell in plan.cells]
    dropped = [tuple(map(str, n.axes.values())) for n in plan.notes if n.text.startswith("dropped")]
    expected = {
        values
        for values in itertools.product(*axes.values())
        if not any(rule.items() <= dict(zip(axes, values, strict=True)).items() for rule in exclude)
    }
    assert sorted(cells + dropped) == sorted(expected)
    assert all(bool(cell.gpu_arch) == (cell.cuda != "cpu") for cell in plan.cells)


@seeded
@given(AXES, st.integers(1, 6))
def test_shards_cover_a_plan_once_in_whatever_order_it_is_written(expand, axes, count):
    cells = expand(axes).cells
    backwards = expand({axis: values[::-1] for axis, values in axes.items()}).cells
    shards = [Shard(number + 1, count).take(cells) for number in range(count)]
    assert sorted(str(cell) for shard in shards for cell in shard) == sorted(map(str, cells))
    assert shards[0] == Shard(1, count).take(backwards)


@seeded
@given(st.lists(st.tuples(st.tuples(*ONE.values()), st.integers(1, 12)), max_size=8), st.data())
def test_the_choice_is_the_newest_revision_of_the_exact_match_or_nothing(offered, data):
    here = data.draw(st.sampled_from([cell for cell, _ in offered] or [None]) | st.none())
    here = deepspeed, python, torch, cuda, arch = here or data.draw(st.tuples(*ONE.values()))
    environment = Environment(
        python, "linux", arch, "2.31", Torch(torch, cuda), DeepSpeed(deepspeed)
    )
    candidates = [rank.Candidate(Target(*cell, "2.28"), number) for cell, number in offered]
    revisions = [number for cell, number in offered if cell == here]
    if revisions:
        best = rank.Candidate(Target(*here, "2.28"), max(revisions))
        assert rank.fitting(candidates, environment)[0] == best
    else:
        with pytest.raises(rank.NoFitError):
            rank.fitting(candidates, environment)


@seeded
@given(st.integers(0, len(SHIPPED)), st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_matrix_is_read_or_refused_by_name(expand, start, length, noise):
    try:
        expand(SHIPPED[:start] + noise + SHIPPED[start + length :], "quick")
    except InputError as error:
        if "matrix.yaml" not in str(error):
            raise


@seeded
@given(st.data())
def test_a_damaged_wheel_is_read_whole_or_refused(binary, data):
    original, path = binary.path.read_bytes(), binary.path.with_name("damaged.whl")
    at = data.draw(st.integers(0, len(original) - 1))
    path.write_bytes(
        original[:at] + data.draw(st.sampled_from([b"", b"\xff" + original[at + 1 :]]))
    )
    with contextlib.suppress(InputError):
        assert OpenWheel.read(path).manifest == binary.manifest


@pytest.mark.parametrize(
    "change",
    [
        {"revision": "1"},
        {"ops": 5},
        {"gpu_arch": None},
        {"hashes": {"../../outside.so": ""}},
        {"cpu_probe": "/lib/libc.so.6"},
    ],
    ids=str,
)
def test_a_malformed_manifest(binary, change):
    with pytest.raises(ManifestError, match="damaged"):
        Manifest.loads(json.dumps(json.loads(binary.files[MANIFEST_PATH]) | change))


def test_a_wheel_that_is_too_large_or_leaves_its_folder(binary, tmp_path, monkeypatch):
    path = tmp_path / binary.path.name
    path.write_bytes(binary.path.read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../escaped", "")
    with pytest.raises(InputError, match="outside its folder"):
        OpenWheel.read(path)
    monkeypatch.setattr(wheel, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="more than the limit"):
        OpenWheel.read(binary.path)


def test_include_counts_towards_the_limit(expand):
    releases = [f"0.{minor}.0" for minor in range(100)]
    with pytest.raises(InputError, match="over the limit"):
        expand({**VALUES, "include": [{**VALUES, "deepspeed": releases}] * 3})


@pytest.mark.parametrize("name", ["matrix", "torch", "ops", "sets", "fixes", "toolchain"])
def test_the_schemas_admit_the_shipped_files_and_no_unknown_key(name, recipes):
    path = tools.REPOSITORY / ("" if name == "matrix" else "recipes") / f"{name}.yaml"
    content = json.loads(json.dumps(YAML(typ="safe").load(path)))
    jsonschema.validate(content, schema.of(name, recipes))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(content | {"pyhton": 3}, schema.of(name, recipes))
