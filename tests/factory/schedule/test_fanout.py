import json
import shlex
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from opfactory import matrix
from opfactory.cli import display, planning
from opfactory.ds_prebuilt_ops.errors import IndexUnreadableError
from opfactory.errors import InputError
from opfactory.index import _STORES, backlog, open_static
from opfactory.index.store import FolderStore
from opfactory.schedule import fanout
from support import servers, standins
from support.tools import REPOSITORY

SMALL = """
deepspeed: [0.19.6, 0.20.3]
python: [3.11, 3.12]
torch: 2.13.0
cuda: [cpu, 13.0]
arch: x86_64
revision: 2
"""
RAGGED = """
deepspeed: [0.19.6, 0.20.3, {path: "our fork, v2"}, {git: "https://example.invalid/ds", rev: a}]
python: [3.10, 3.11, 3.12]
torch: [2.9.1, 2.14.1, 2.15.0]
cuda: [cpu, 13.0, 13.2]
arch: [x86_64, aarch64]
exclude: [{deepspeed: 0.19.6, python: 3.11}, {deepspeed: 0.20.3, python: 3.12, cuda: cpu}]
include: [{deepspeed: 0.18.4, python: 3.13, torch: 2.9.1, cuda: 13.0, arch: x86_64}]
"""


@pytest.fixture
def plan(tmp_path, recipes):
    def read(content):
        path = tmp_path / "matrix.yaml"
        path.write_text(content)
        return matrix.expand(matrix.read(path, None, recipes), recipes)

    return read


@pytest.fixture(scope="module")
def shipped(recipes):
    return matrix.expand(matrix.read(REPOSITORY / "matrix.yaml", "exact", recipes), recipes)


def selected(whole, selections, recipes):
    """The cells that ``opfactory build`` takes, given each of these argument lists in turn."""
    cells = []
    for arguments in selections:
        assert set(arguments[::2]) == {"--only"}
        cells += matrix.select(whole, arguments[1::2], recipes).cells
    return cells


def effort(batch):
    return sum(map(fanout.effort, batch.cells))


def test_the_shipped_matrixs_jobs_select_each_cell_once(shipped, recipes):
    (line,) = display.plan_github(fanout.batches(shipped.cells)).splitlines()
    jobs = json.loads(line)["include"]
    assert len(jobs) <= 256 < len(shipped.cells)
    assert len({job["name"] for job in jobs}) == len(jobs)
    whole, built = matrix.Plan(shipped.cells, []), []
    for job in jobs:
        cells = selected(whole, map(shlex.split, job["selections"].splitlines()), recipes)
        assert len(cells) == job["cells"]
        assert {cell.arch for cell in cells} == {job["arch"]}
        built += cells
    assert Counter(built) == Counter(shipped.cells)


def test_the_shipped_matrixs_jobs_are_balanced(shipped):
    mean = sum(map(fanout.effort, shipped.cells)) / 256
    assert max(map(effort, fanout.batches(shipped.cells))) < 1.5 * mean


@pytest.mark.parametrize("limit", [2, 5, 16, 40, 256])
@pytest.mark.parametrize("step", [1, 3], ids=["all cells", "most are published"])
def test_a_ragged_matrix_with_forks_is_covered_under_any_limit(plan, recipes, limit, step):
    whole = plan(RAGGED)
    wanted = whole.cells[::step]
    batches = fanout.batches(wanted, limit)
    assert len(batches) <= limit
    for batch in batches:
        assert Counter(selected(whole, batch.selections, recipes)) == Counter(batch.cells)
        assert {cell.arch for cell in batch.cells} == {batch.arch}
    assert Counter(cell for batch in batches for cell in batch.cells) == Counter(wanted)


def test_cells_share_a_job_only_when_they_must(plan):
    assert [len(batch.cells) for batch in fanout.batches(plan(SMALL).cells, 8)] == [1] * 8


def test_cells_that_share_a_job_share_their_torch_wheel(plan):
    cells = plan(SMALL + "ops: cpu_adam\ngpu_arch: 9.0").cells
    wheels = [{(c.cuda, c.python) for c in batch.cells} for batch in fanout.batches(cells, 4)]
    assert [len(found) for found in wheels] == [1] * 4


def publish(location, folder, *cells):
    """Publish stand-ins. A cell is a revision, and how it differs from one of SMALL's."""
    index = open_static(str(location))
    for revision, changes in cells:
        axes = {"deepspeed": "0.20.3", "python": "3.11", "arch": "x86_64", **changes}
        wheel = standins.binary(folder, standins.target(**axes), revision)
        index.add(wheel.name, wheel.read_bytes(), standins.VERIFIED)
    index.refresh()
    return index


class Files(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/private/"):
            self.send_error(401)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def served(tmp_path):
    with servers.in_thread(partial(Files, directory=tmp_path)) as host:
        yield f"http://{host}"


@pytest.mark.parametrize("kind", ["folder", "file", "http", "s3"])
def test_only_a_cells_own_wheel_at_its_revision_is_skipped(
    plan, recipes, tmp_path, served, monkeypatch, kind
):
    store = tmp_path / "i"
    # tests/index covers the S3 store itself, against a server that is slow to start.
    in_a_folder = _STORES["s3"]._replace(open={"s3://team/i": FolderStore(store)}.get)
    monkeypatch.setitem(_STORES, "s3", in_a_folder)
    index = publish(
        store,
        tmp_path,
        (2, {}),
        (2, {"cuda": "13.0", "python": "3.12"}),
        (1, {"python": "3.12"}),
        (3, {"python": "3.12"}),
        (2, {"deepspeed": "0.19.6", "arch": "aarch64"}),
        (2, {"deepspeed": "0.19.6", "deepspeed_is_release": False}),
    )
    index.set_yanked(["1+ds.0.20.3.torch.2.13.0.cu.130.2"], "its name stays taken")
    location = {
        "folder": str(store),
        "file": (store / "simple").as_uri(),
        "http": f"{served}/i/simple",
        "s3": "s3://team/i",
    }[kind]
    cells = plan(SMALL).cells
    left = backlog.unpublished(cells, location, recipes)
    assert [(str(c.deepspeed), c.python, c.cuda) for c in cells if c not in left] == [
        ("0.20.3", "3.11", "cpu"),
        ("0.20.3", "3.12", "13.0"),
    ]


def test_a_fork_is_never_skipped(plan, recipes, tmp_path):
    publish(tmp_path / "i", tmp_path, (2, {}), (2, {"deepspeed_is_release": False}))
    cells = plan(SMALL.replace("[0.19.6, 0.20.3]", "{path: fork}")).cells
    assert backlog.unpublished(cells, str(tmp_path / "i"), recipes) == cells


def test_a_new_index_skips_nothing_and_is_not_written_to(plan, recipes, tmp_path, served):
    (tmp_path / "new").mkdir()
    cells = plan(SMALL).cells
    for location in (str(tmp_path / "new"), f"{served}/new"):
        assert backlog.unpublished(cells, location, recipes) == cells
    assert list((tmp_path / "new").iterdir()) == []


@pytest.mark.parametrize(
    ("location", "error", "message"),
    [
        ("{folder}/typo", InputError, "not an index"),
        ("{folder}", InputError, "not an index"),
        ("file://{folder}/typo", InputError, "no index at"),
        ("{url}/typo", InputError, "no index at"),
        ("{url}/private", IndexUnreadableError, "401.*credentials"),
        ("gs://bucket", InputError, "Name a folder"),
        ("", InputError, "Name a folder"),
    ],
)
def test_a_wrong_index_does_not_pass_for_an_empty_one(
    plan, recipes, tmp_path, served, location, error, message
):
    location = location.format(folder=tmp_path, url=served.replace("://", "://me:s3cret@"))
    with pytest.raises(error, match=message) as raised:
        backlog.unpublished(plan(SMALL).cells, location, recipes)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("output", "last_line"), [("github", '{"include": []}'), ("json", "[]"), ("table", "0 cells")]
)
def test_nothing_left_is_success(tmp_path, capsys, monkeypatch, recipes, output, last_line):
    monkeypatch.setattr("opfactory.recipes.load", lambda: recipes)
    publish(tmp_path / "i", tmp_path, (2, {}))
    (tmp_path / "matrix.yaml").write_text(SMALL)
    planning.plan(
        tmp_path / "matrix.yaml",
        only=["deepspeed=0.20.3", "python=3.11", "cuda=cpu"],
        output=planning.PlanFormat(output),
        skip_published=str(tmp_path / "i"),
    )
    printed = capsys.readouterr()
    assert printed.out.splitlines()[-1] == last_line
    assert "i has 1 of 1 cells" in printed.err
