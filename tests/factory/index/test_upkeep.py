"""What keeps an index safe to run for years."""

import json
import os
import stat
import sys
import time
import tracemalloc

import pytest

from opfactory.cache import Cache
from opfactory.index import open_static
from support import servers, standins, tools
from support.standins import op


def selectors(folder):
    return len(list(folder.root.glob("packages/*.tar.gz")))


def test_a_long_run_links_each_wheel_at_once_but_makes_few_selectors(folder, binary):
    index = open_static(folder.destination)
    with index.long_run():
        for revision in range(1, 21):
            wheel = binary(revision=revision)
            index.add(wheel.name, wheel.read_bytes(), standins.VERIFIED)
            index.refresh([wheel.name])
            assert wheel.name in folder.links()
        assert len(folder.offered()) == 16
    assert len(folder.offered()) == 20
    assert selectors(folder) == 5  # The backstop, and after wheels 1, 4, 16 and 20.


def test_publishing_holds_one_wheel_at_a_time(folder, binary, command):
    wheels = [binary(revision=revision, probe=bytes(8 << 20)) for revision in range(1, 13)]
    tracemalloc.start()
    try:
        command("publish", *wheels, "--to", folder.destination)
        assert tracemalloc.get_traced_memory()[1] < 48 << 20
    finally:
        tracemalloc.stop()


def test_a_revision_that_drops_an_op_says_so(folder, binary, publish, command):
    publish(folder, binary(ops=[op("cpu_adam"), op("cpu_lion")]), binary("2.12.0"))
    assert (
        "warning"
        not in command("publish", binary("2.12.0", revision=2), "--to", folder.root).stderr
    )
    assert "drops cpu_lion" in command("publish", binary(revision=2), "--to", folder.root).stderr


def test_a_portable_revision_that_drops_a_release_says_so(
    folder, wheels, publish, command, monkeypatch
):
    def warnings(revision):
        wheel = standins.binary(wheels, standins.PORTABLE_TARGET, revision)
        return command("publish", wheel, "--to", folder.root).stderr

    publish(folder, standins.binary(wheels, standins.PORTABLE_TARGET))
    assert "warning" not in warnings(2)
    monkeypatch.setattr(standins, "DEEPSPEEDS", ("0.18.4", "0.20.2", "0.20.3"))
    assert "revision 3 drops DeepSpeed 0.19.6, which" in warnings(3)


@pytest.fixture
def strict_umask():
    earlier = os.umask(0o077)
    yield
    os.umask(earlier)


@pytest.mark.parametrize(("root", "needed"), [(None, 0o044), (0o2770, 0o064)])
def test_only_the_roots_mode_says_who_may_read(folder, binary, publish, strict_umask, root, needed):
    if root:
        folder.root.mkdir()
        folder.root.chmod(root)
    publish(folder, binary())
    modes = {stat.S_IMODE(path.stat().st_mode) for path in folder.root.rglob("*")}
    assert {mode & 0o066 for mode in modes} == {needed}
    assert stat.S_IMODE(folder.root.stat().st_mode) == (root or 0o700)


def test_a_yank_goes_along_with_its_wheel(folder, binary, publish, command, tmp_path):
    publish(folder, wheel := binary())
    command("yank", wheel.name, "--index", folder.root, "--reason", "wrong")
    everything = ["publish", *folder.root.glob("packages/*.whl"), "--to"]
    command(*everything, tmp_path / "copy")
    assert open_static(str(tmp_path / "copy")).record(wheel.name).yanked == "wrong"
    server = f"http://127.0.0.1:{servers.free_port()}/"
    assert command(*everything, server).stdout.startswith("left out, as it is yanked")


def test_a_later_factorys_keys_in_a_record_are_kept(folder, binary, publish, command):
    publish(folder, wheel := binary())
    path = folder.root / f"packages/{wheel.name}.json"
    record = json.loads(path.read_text())
    record["new"] = record["binary"]["cell"]["new"] = 1
    path.write_text(json.dumps(record))
    command("yank", wheel.name, "--index", folder.root)
    command("reindex", folder.root)
    record = json.loads(path.read_text())
    assert (record["new"], record["binary"]["cell"]["new"], record["yanked"]) == (1, 1, "")


def test_a_groups_cache_stays_writable_for_the_group(tmp_path, monkeypatch, strict_umask):
    tmp_path.chmod(0o2770)
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path))
    monkeypatch.setattr("opfactory.cache.permissions._users_umask", [])
    Cache.open().entry("kind", "name", lambda path: (path / "file").touch())
    assert {path.stat().st_mode & 0o066 for path in tmp_path.rglob("*")} == {0o060}


def test_records_of_the_first_release_get_their_upload_time(folder, binary, publish):
    publish(folder, wheel := binary())
    (folder.root / "records.json").unlink()
    beside = folder.root / f"packages/{wheel.name}.json"
    beside.write_text(json.dumps({**json.loads(beside.read_text()), "uploaded": None}))
    os.utime(folder.root / "packages" / wheel.name, (86400, 86400))
    publish(folder, binary(revision=2))
    assert folder.links()[wheel.name]["data-upload-time"] == "1970-01-02T00:00:00Z"


def test_yank_takes_a_selection_and_status_shows_it_without_writing(
    folder, binary, publish, command
):
    publish(folder, binary(), binary(revision=2), binary("2.12.0", revision=2))
    flags = ["--index", folder.root, "--reason", "slow", "--only", "torch=>=2.13"]
    assert command("yank", *flags, "--only", "revision=2").stdout.count("yanked") == 1
    assert "selects no wheel" in command("yank", *flags, "--only", "python=3.9", status=2).stderr
    before = folder.contents()
    shown = command("status", folder.root, "--check").stdout
    for text in ("published: 2\n", "yanked: 1\n", "reason: slow", "match their records"):
        assert text in shown
    assert folder.contents() == before


def test_status_finds_each_kind_of_damage(folder, binary, publish, command):
    wheels = [binary(revision=revision) for revision in (1, 2, 3)]
    publish(folder, *wheels[:2])
    (folder.root / "packages" / wheels[0].name).write_bytes(b"other")
    (folder.root / f"packages/{wheels[1].name}.metadata").unlink()
    (folder.root / "packages" / wheels[2].name).touch()
    found = json.loads(command("status", folder.root, "--check", "--json", status=1).stdout)
    expected = ["has no record", "does not match", "is missing"]
    assert all(text in line for text, line in zip(expected, found["problems"], strict=True))


KILLED = """
import os, pathlib, sys
from opfactory.index import last_selector, open_static
index = open_static(sys.argv[1])
with last_selector.assured(sys.argv[1]), index.long_run():
    for wheel in map(pathlib.Path, sys.argv[2:]):
        for path in (wheel, wheel.with_name(wheel.name + ".json")):
            index.store.create(f"packages/{path.name}", path.read_bytes())
        index.refresh()
    os.kill(os.getpid(), 9)
"""


def test_a_killed_run_still_gets_its_last_selector(folder, binary):
    wheels = [binary(revision=revision) for revision in (1, 2, 3)]
    tools.run(sys.executable, "-c", KILLED, folder.root, *wheels, status=-9)
    for _ in range(600):
        if len(folder.offered()) == 3:
            break
        time.sleep(0.1)
    assert len(folder.offered()) == 3
