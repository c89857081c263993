"""Publishers that race, and publishers that die."""

import sys
from pathlib import Path

import pytest

from factory.index.visitor import BINARY, Site
from opfactory.index import open_static
from opfactory.index.s3 import S3Store
from opfactory.index.store import FolderStore
from support import standins, tools

PUBLISHERS = Path(__file__).with_name("publishers.py")


def check_usable(site):
    """Every link leads to a whole file, and the selector pins only what can be found."""
    site.check_links()
    for torch, _ in site.offered():
        assert any(f".torch.{torch}." in name for name in site.links())


def check_complete(site, wheels):
    site.check_links()
    assert set(site.links()) == set(site.files()) == {wheel.name for wheel in wheels}
    assert len(site.offered()) == len(wheels)
    for wheel in wheels:
        assert site.record(wheel)["verified"]


def test_eight_publishers_at_once(site, binary):
    wheels = [binary(f"2.{minor}.0") for minor in range(7)]
    # Two of them bring the same wheel.
    tools.run(sys.executable, PUBLISHERS, "together", site.destination, wheels[0], *wheels)
    check_complete(site, wheels)


@pytest.mark.parametrize(
    "is_first", [pytest.param(True, marks=pytest.mark.slow), False], ids=["new", "used"]
)
def test_a_publisher_killed_at_any_moment(folder, binary, publish, is_first):
    earlier = [] if is_first else [binary("2.12.0")]
    wheel = binary("2.13.0", "cpu", "0.20.3")
    folder.root.mkdir()
    publish(folder, *earlier)
    before = folder.contents_but_times()
    copies = tools.run(sys.executable, PUBLISHERS, "killed", folder.root, wheel).stdout.splitlines()

    publish(folder, wheel)
    check_complete(folder, [*earlier, wheel])
    undisturbed = folder.contents_but_times()
    assert len(copies) >= 2 * len(undisturbed.items() - before.items())
    for copy in (Site.in_folder(Path(path)) for path in copies):
        check_usable(copy)
        assert set(copy.links()) >= {path.name for path in earlier}
        publish(copy, wheel)
        assert copy.contents_but_times() == undisturbed


class Killed(BaseException):
    """As good as a signal in a bucket, where a write is atomic and a publisher holds no lock."""


@pytest.mark.slow
def test_a_publisher_to_a_bucket_killed_after_any_write(bucket, binary, publish, monkeypatch):
    wheels = [binary("2.12.0"), binary("2.13.0")]
    publish(bucket, wheels[0])
    put, written = S3Store._put, []

    def put_and_die(store, path, *rest):
        if put(store, path, *rest):
            raise Killed(path)
        return False

    # Each publisher takes up where the last one died, and gets one write further.
    monkeypatch.setattr(S3Store, "_put", put_and_die)
    for _ in range(50):
        try:
            publish(bucket, wheels[1])
            break
        except Killed as death:
            written += death.args
        check_usable(bucket)
        assert wheels[0].name in bucket.links()
    assert {f"packages/{wheels[1].name}", f"simple/{BINARY}/", "index.html"} < set(written)
    check_complete(bucket, wheels)


def test_another_publisher_links_what_a_dead_one_left(folder, binary, publish):
    left, other = binary("2.12.0"), binary("2.13.0")
    open_static(folder.destination).add(left.name, left.read_bytes(), standins.VERIFIED)
    publish(folder, other)
    folder.check_links()
    assert set(folder.links()) == {left.name, other.name}
    assert len(folder.offered()) == 2


def test_the_root_page_waits_for_a_rival_s_project_page(folder, binary, wheels, monkeypatch):
    wheel, update = binary(), FolderStore.update

    def rival_records_a_project_and_dies(store, path, change):
        if path == "simple/index.html":
            rival = open_static(folder.destination)
            rival.add(wheel.name, wheel.read_bytes(), standins.VERIFIED)
            rival._gather(())
        update(store, path, change)

    monkeypatch.setattr(FolderStore, "update", rival_records_a_project_and_dies)
    open_static(folder.destination).refresh()
    assert wheel.name in open_static(folder.destination).records()
    folder.check_links()


def test_an_update_in_a_bucket_does_not_end_on_a_stale_write(bucket):
    """A yank is undone while its page is being made. The undoing sees no need to write."""
    store, states = S3Store(bucket.destination), iter([b"yanked"])
    store.create("page", b"offered")
    store.update("page", lambda _: next(states, b"offered"))
    assert store.read("page") == b"offered"
