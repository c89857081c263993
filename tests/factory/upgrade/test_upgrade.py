"""`--upgrade`, and the releases in the lock file. The recipes know no 0.30."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

from opfactory import pipeline
from opfactory.cache.lockfile import Lock
from opfactory.errors import FactoryError


@pytest.fixture
def started(site, pypi):
    pypi.offer("0.20.2", "0.20.3", "0.20.4")
    site.matrix(deepspeed=">=0.20.3")
    site.build("--upgrade")
    return site


def planned(site, *arguments):
    cells = json.loads(site.run("plan", "--format=json", *arguments).stdout)
    return [cell["deepspeed"] for cell in cells]


def test_a_new_release_is_built_and_locked_and_other_runs_ask_no_index(started, pypi):
    pypi.offer("0.30.0", "0.30.1rc1", "0.30.0.post1", "0.30.2.dev0", "0.30.3+ours", "0.30.4.1")
    pypi.offer("0.30.5", yanked=True)
    asked = pypi.requests
    assert started.build().stdout.startswith("up to date: ")
    assert pypi.requests == asked

    assert "new: deepspeed 0.30.0\n" in started.build("--upgrade").stderr
    assert started.locked() == {"deepspeed": {">=0.20.3": ["0.20.3", "0.20.4", "0.30.0"]}}
    assert started.wheels()[-1].binary.releases == ["0.20.3", "0.20.4", "0.30.0"]
    text, asked = started.lock.read_text(), pypi.requests
    assert planned(started) == ["0.20.3,0.20.4,0.30.0"]
    assert started.build("--offline").stdout.startswith("up to date: ")
    assert pypi.requests == asked
    assert started.build("--upgrade").stdout.startswith("up to date: ")
    assert (started.lock.read_text(), started.compiler.calls) == (text, 2)


def test_the_lock_overrules_the_recipes_and_an_edited_range_keeps_its_releases(site, pypi):
    pypi.offer("0.20.3", "0.30.0")
    pypi.offer("0.20.4", yanked=True)
    site.matrix(deepspeed=">=0.20.3")
    site.build("--upgrade")
    assert planned(site) == ["0.20.3,0.30.0"]
    site.matrix(deepspeed=">=0.20.2")
    assert planned(site) == ["0.20.2,0.20.3,0.30.0"]
    site.matrix(deepspeed=">=0.20.3,!=0.30.0")
    site.build("--upgrade")
    assert site.locked() == {"deepspeed": {">=0.20.3,!=0.30.0": ["0.20.3"]}}
    assert site.wheels()[-1].binary.releases == ["0.20.3"]


def test_a_release_that_jobs_may_use_stays_when_pypi_withdraws_it(started, pypi):
    pypi.offer("0.20.4", yanked=True)
    assert started.build("--upgrade").stdout.startswith("up to date: ")
    assert planned(started) == ["0.20.3,0.20.4"]


def test_ranges_of_torch_and_those_in_includes_and_profiles_count(site, pypi):
    pypi.offer("0.20.3", "0.30.0")
    for version in ("1.13.1", "2.12.1", "2.13.0", "9.0.0", "9.1.0rc1"):
        pypi.files[f"torch-{version}-cp312-cp312-manylinux_2_28_x86_64.whl"] = False
    site.matrix(
        "exact",
        torch="<2.14",
        include=[{"deepspeed": ">=0.30", "torch": "2.13.0"}],
        profiles={"next": {"torch": ">=2.13", "include": []}},
    )
    assert "--upgrade" in site.run("plan", status=2).stderr
    site.build("--upgrade")
    assert site.locked() == {
        "deepspeed": {">=0.30": ["0.30.0"]},
        "torch": {"<2.14": ["2.12.1", "2.13.0"], ">=2.13": ["2.13.0", "9.0.0"]},
    }
    assert site.revisions() == [1, 1, 1]
    assert "the recipes lack torch 9.0.0" in site.run("plan", "--profile=next").stdout


def test_sdists_in_a_folder_count(site, monkeypatch, tmp_path):
    (tmp_path / "deepspeed-0.30.0.tar.gz").touch()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    site.matrix(deepspeed=">=0.30")
    site.build("--upgrade")
    assert planned(site) == ["0.30.0"]


def snapshot():
    paths = [Path("matrix.lock"), *Path("dist").glob("[!.]*/**/*"), Path("dist/records.json")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.parametrize("how", ["index", "compiler", "interrupt", "fixed revision"])
def test_a_failed_upgrade_changes_nothing(started, pypi, how):
    before = snapshot()
    pypi.offer("0.30.0")
    if how == "index":
        pypi.status = 404
    elif how == "fixed revision":
        started.matrix(deepspeed=">=0.20.3", revision=1)
    else:
        error = KeyboardInterrupt() if how == "interrupt" else FactoryError("it broke")
        started.compiler.errors["0.30.0"] = error
    said = started.build("--upgrade", status=130 if how == "interrupt" else 1).stderr
    assert ("`revision: auto`" in said) == (how == "fixed revision")
    assert snapshot() == before
    if how == "compiler":
        assert json.loads(started.run("status", "--json").stdout)["failed"][0]["revision"] == 2
    assert started.build().stdout.startswith("up to date: ")
    if how == "compiler":
        assert json.loads(started.run("status", "--json").stdout)["failed"] == []


def test_of_exact_cells_only_the_release_that_failed_stays_out_of_the_lock(site, pypi):
    pypi.offer("0.20.4", "0.30.0", "0.30.1")
    site.matrix("exact", deepspeed=">=0.20.4")
    site.compiler.errors["0.30.0"] = FactoryError("it broke")
    site.build("--upgrade", status=1)
    assert planned(site) == ["0.20.4", "0.30.1"]
    site.build()
    site.compiler.errors.clear()
    site.build("--upgrade")
    assert (planned(site), site.revisions()) == (["0.20.4", "0.30.0", "0.30.1"], [1, 1, 1])


def test_a_lock_file_that_is_behind_the_index_drops_no_release(started, pypi):
    """As after a kill between publishing and locking."""
    old = started.lock.read_text()
    pypi.offer("0.30.0")
    started.build("--upgrade")
    started.lock.write_text(old)
    assert "on the index, though not in the lock file: deepspeed 0.30.0" in started.build().stderr
    assert started.revisions() == [1, 2]
    started.build("--upgrade")
    assert (planned(started), started.revisions()) == (["0.20.3,0.20.4,0.30.0"], [1, 2])


def test_shards_build_each_cell_once(site, pypi):
    pypi.offer("0.20.4", "0.30.0", "0.30.1")
    for ops in ("cpu_adam", "cpu_lion"):
        site.matrix("exact", deepspeed=">=0.20.4", ops=ops)
        for number in (1, 2):
            assert "built: " in site.build("--upgrade", f"--shard={number}/2").stdout
    assert (site.revisions(), site.compiler.calls) == ([1, 1, 1, 2, 2, 2], 6)


def test_fetch_upgrades_for_a_build_with_no_network(started, pypi, monkeypatch):
    monkeypatch.setattr(pipeline, "fetch_cell", lambda *_: True)
    pypi.offer("0.30.0")
    assert "with `fetch`" in started.build("--upgrade", "--offline", status=2).stderr
    started.run("fetch", "--matrix", "--upgrade")
    started.build("--offline")
    assert started.wheels()[-1].binary.releases[-1] == "0.30.0"


def test_a_matrix_with_no_range_is_told_so(site, pypi):
    site.matrix()
    assert "found no range" in site.build("--upgrade").stderr
    assert (pypi.requests, site.lock.exists()) == (0, False)


def test_builds_that_share_a_lock_file_keep_each_others_releases_and_pins(tmp_path):
    first, second, third = (Lock.beside(tmp_path / "matrix.yaml") for _ in range(3))
    pins = [{"name": "a", "version": "1", "sha256": "00"}]
    first.record("a", pins)
    assert json.loads(first.path.read_text())["format"] == 1
    first.record_releases({"torch": {">=2": ["2.9.0", "2.10.0"]}})
    second.record_releases({"torch": {">=2": ["2.9.0"]}})
    third.record("b", pins)
    assert json.loads(first.path.read_text()) == {
        "format": 2,
        "releases": {"torch": {">=2": ["2.9.0", "2.10.0"]}},
        "groups": {"a": pins, "b": pins},
    }


@pytest.mark.parametrize(
    "releases",
    [
        [],
        {"deepspeed": []},
        {"deepsped": {">=1": []}},
        {"deepspeed": {"new": []}},
        {"deepspeed": {">=0.20": ""}},
        {"deepspeed": {">=0.20": [1]}},
        {"deepspeed": {">=0.20": ["../0.20.3"]}},
        {"deepspeed": {">=0.20": ["0.19.0"]}},
    ],
)
def test_damaged_releases_are_refused(site, releases):
    site.matrix()
    site.lock.write_text(json.dumps({"format": 2, "releases": releases, "groups": {}}))
    assert "not a valid lock file" in site.run("plan", status=2).stderr


def test_wherever_an_upgrade_is_cut_off_the_next_runs_work(started, pypi, monkeypatch):
    """Each file of the index, and the lock file, is written by one rename."""
    rename, left = Path.replace, 0

    def dying(path, target):
        nonlocal left
        if (left := left - 1) < 0:  # So does all that would clean up.
            raise KeyboardInterrupt
        return rename(path, target)

    pypi.offer("0.30.0")
    shutil.copytree("dist", "saved")
    lock = started.lock.read_text()
    for moment in itertools.count():
        shutil.rmtree("dist")
        shutil.copytree("saved", "dist")
        started.lock.write_text(lock)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            left = moment
            if started.build("--upgrade", status=None).status == 0:
                break
        assert started.lock.read_text() == lock
        started.build()
        started.build("--upgrade")
        assert started.revisions() == [1, 2], moment
        assert planned(started) == ["0.20.3,0.20.4,0.30.0"]
        started.run("status", "--check")
    assert moment > 5
