"""What `status` and `plan` say of an index that is damaged, or half changed."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from opfactory.index import open_index, upload
from support import servers, standins


@pytest.fixture
def wheel(folder, binary, publish):
    publish(folder, made := binary())
    return made


def edit_record(folder, wheel, **changes):
    path = folder.root / f"packages/{wheel.name}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_reason_that_is_not_utf_8_is_refused_before_any_write(folder, wheel, command):
    before = folder.contents()
    flags = ["--index", folder.root, "--reason", b"caf\xe9".decode(errors="surrogateescape")]
    assert "not valid UTF-8" in command("yank", wheel.name, *flags, status=2).stderr
    assert folder.contents() == before


def test_such_a_reason_from_an_earlier_release_is_shown(folder, wheel, binary, command):
    edit_record(folder, wheel, yanked="caf\udce9")
    command("reindex", folder.root)
    command("publish", binary(revision=2), "--to", folder.root)
    assert folder.links()[wheel.name]["data-yanked"] == "caf\\udce9"


@pytest.mark.parametrize(
    "changes",
    [{"yanked": 5}, {"sha256": None}, {"project": "\udce9"}, {"filename": "x"}, {"verified": 1}],
    ids=lambda changes: next(iter(changes)),
)
def test_a_bad_record_is_named_and_blocks_nothing(folder, wheel, binary, command, changes):
    edit_record(folder, wheel, **changes)
    assert (
        f"{wheel.name}.json is damaged"
        in command("status", folder.root, "--check", status=1).stdout
    )
    command("publish", binary(revision=2), "--to", folder.root)
    assert f"{wheel.name}.json was damaged" in command("reindex", folder.root).stderr
    command("status", folder.root, "--check")
    assert len(folder.links()) == 2


@pytest.mark.parametrize(
    "written", [0, 1, 2], ids=["its-own-record", "records.json", "the-selector"]
)
def test_a_yank_that_was_killed_is_found(folder, wheel, command, written):
    before = folder.contents()
    command("yank", wheel.name, "--index", folder.root)
    kept = [f"packages/{wheel.name}.json", "records.json", "packages/ds_prebuilt_ops-"][
        : written + 1
    ]
    for name in folder.contents():
        if name.startswith(tuple(kept)):
            continue
        if name in before:
            (folder.root / name).write_bytes(before[name])
        else:
            (folder.root / name).unlink()
    assert "Run `opfactory reindex`" in command("status", folder.root, "--check", status=1).stdout
    command("reindex", folder.root)
    assert "yanked: 1" in command("status", folder.root, "--check").stdout


@pytest.mark.parametrize(
    "path", ["ds-prebuilt-ops-bin/index.html", "deepspeed/index.json", "index.html"]
)
@pytest.mark.parametrize("is_gone", [True, False])
def test_a_page_that_is_empty_or_gone_is_found(folder, wheel, command, path, is_gone):
    page = folder.root / "simple" / path
    page.unlink() if is_gone else page.write_bytes(b"")
    assert f"simple/{path}" in command("status", folder.root, "--check", status=1).stdout


def test_damaged_records_do_not_pass_for_an_empty_index(folder, wheel, command):
    (folder.root / "records.json").write_text('{"format": 1, "reco')
    said = command("status", folder.root, status=1).stdout
    assert "records.json is damaged" in said
    assert "published: 0" not in said
    assert json.loads(command("status", folder.root, "--json", status=1).stdout)["problems"]


def test_after_a_yank_plan_says_to_raise_the_revision(folder, wheel, command, tmp_path):
    (tmp_path / "m.yaml").write_text("{deepspeed: 0.20.2, python: current, torch: 2.13.0+cpu}")
    plan = ["plan", "--matrix", tmp_path / "m.yaml", "--skip-published"]
    assert "revision" not in command(*plan, folder.root).stderr
    command("yank", wheel.name, "--index", folder.root, "--reason", "\x1b]0;title\x07")
    for index in (folder.root, folder.url):
        assert "raise `revision`" in command(*plan, index).stderr
    assert "reason: \\x1b]0;title\\x07" in command("status", folder.root).stdout


def test_a_new_repository_with_no_root_page_is_an_index(command, tmp_path):
    class NothingYet(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def log_message(self, *_):
            pass

    (tmp_path / "m.yaml").write_text("{deepspeed: 0.20.2, python: current, torch: 2.13.0+cpu}")
    plan = ["plan", "--matrix", tmp_path / "m.yaml", "--skip-published"]
    with servers.in_thread(NothingYet) as host:
        assert "0 of 1" in command(*plan, f"http://{host}/pypi/ops/simple/").stderr
        assert "no index" in command(*plan, f"http://{host}/pypi/ops/", status=2).stderr


def test_publishing_waits_for_a_server_that_lists_a_file_late(job, binary, tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    wheel, pauses = binary(), []
    stored, hidden = tmp_path / "served" / wheel.name, tmp_path / wheel.name
    with servers.pypiserver(tmp_path / "served") as served:
        index = open_index(job, served.destination)
        wait = index._wait_until_listed

        def hide_then_wait(*arguments):
            stored.rename(hidden)
            wait(*arguments)

        def pause(seconds):
            pauses.append(seconds)
            if len(pauses) == 3:
                hidden.rename(stored)

        with monkeypatch.context() as patch:
            patch.setattr(index, "_wait_until_listed", hide_then_wait)
            patch.setattr(upload, "time", type("Clock", (), {"sleep": pause}))
            assert index.add(wheel.name, wheel.read_bytes())
        assert pauses == [1, 2, 4]
        assert index.not_yanked() == [wheel.name]


def test_a_portable_wheel_counts_for_the_releases_that_it_has(folder, wheels, publish, command):
    publish(folder, standins.binary(wheels, standins.PORTABLE_TARGET))
    for release in ("0.18.4", "0.20.2"):
        (wheels / "team" / release).mkdir(parents=True)
        (wheels / "team" / release / "requirements.txt").write_text(f"deepspeed=={release}")
    matrix = wheels / "matrix.yaml"
    for index in (folder.root, folder.url):
        said = command("scan", wheels / "team", "--index", index).stderr
        assert "no portable wheel: DeepSpeed 0.18.4, " in said
        for releases, has in ((standins.DEEPSPEEDS, 1), ((*standins.DEEPSPEEDS, "0.18.4"), 0)):
            cell = {"deepspeed": releases, "python": "any", "torch": "any", "cuda": "cpu"}
            matrix.write_text(json.dumps(cell))
            said = command("plan", "--matrix", matrix, "--skip-published", index).stderr
            assert f"has {has} of 1" in said
