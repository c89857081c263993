import contextlib
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from opfactory.cache import LIMIT, Cache, room
from opfactory.errors import FactoryError, InputError

MB = 10**6


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A cache with room for two torches and their cells, but not for three."""
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv(LIMIT, "13 MB")
    monkeypatch.setattr(room, "_CELL_BYTES", MB // 10)
    return Cache.open()


@contextlib.contextmanager
def cell(cache, torch, say=print, may_drop=True, size=5 * MB):
    with room.for_cell(cache, None, say, may_drop) as used:

        def fill(path):
            used.make_room(f"torch {torch}", size)
            (path / "libtorch.so").write_bytes(torch.encode() * size)
            used.share(path)

        used.entry("toolchains", "gcc", lambda path: (path / "gcc").write_bytes(bytes(MB)))
        path = used.entry("torch", torch, fill)
        used.end_downloads()
        yield path


def build(cache, torches, **options):
    for torch in torches:
        with cell(cache, torch, **options):
            pass


def torches(cache):
    return "".join(name for name in "abcdef" if cache.holds("torch", name))


def test_a_run_stays_under_the_limit_and_keeps_what_all_cells_need(own):
    for torch in "abcdef":
        with cell(own, torch):
            du = subprocess.run(["du", "-sB1", own.root], capture_output=True, check=True)
            assert int(du.stdout.split()[0]) < 13 * MB
    assert torches(own) == "ef"
    assert own.holds("toolchains", "gcc")


def test_what_another_process_uses_stays_until_that_is_killed(own):
    build(own, "ab")
    code = "from opfactory.cache import Cache\n"
    code += "cache = Cache.open(); print(cache.entry('torch', 'a', None)); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", code], **pipes) as other:
        other.stdout.readline()
        build(own, "cd")
        assert torches(own) == "ad"
        other.kill()
    build(own, "e")
    assert torches(own) == "de"


def test_a_cell_waits_for_the_room_that_others_hold(own):
    waiting = threading.Event()
    with ThreadPoolExecutor() as pool:
        with cell(own, "a") as first, cell(own, "b"):
            third = pool.submit(build, own, "c", say=lambda _: waiting.set())
            assert waiting.wait(60)
            assert (first / "libtorch.so").exists()
        third.result(60)
    assert "c" in torches(own)


def test_a_limit_too_small_for_one_cell_says_how_much_is_short(own):
    with pytest.raises(FactoryError, match=r"13.0 MB.*no room for torch a.*Raise it by 8.\d MB"):
        build(own, "a", size=20 * MB)


def test_an_offline_build_drops_nothing(own):
    build(own, "abc", may_drop=False)
    assert torches(own) == "abc"


def test_nothing_is_dropped_while_a_release_without_these_locks_is_at_work(own):
    build(own, "ab")
    with own.locked("tmp", "0123abcd-0123456789ab") as scratch:
        scratch.mkdir()
        with pytest.raises(FactoryError, match=r"no room.*older opfactory"):
            build(own, "c")
    assert torches(own) == "ab"


@pytest.mark.parametrize(("disk", "kept"), [(100 * MB, "abcd"), (13 * MB, "cd"), (MB, "d")])
def test_without_a_limit_the_disk_keeps_a_reserve(own, monkeypatch, disk, kept):
    monkeypatch.delenv(LIMIT)
    cache = Cache.open()

    def usage(_):
        return SimpleNamespace(total=disk, free=disk - 5 * MB * len(torches(cache)))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    build(cache, "abcd")
    assert torches(cache) == kept
    assert cache.holds("toolchains", "gcc")


def test_without_a_limit_nothing_is_dropped_while_another_host_may_be_at_work(own, monkeypatch):
    monkeypatch.delenv(LIMIT)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=MB, free=0))
    cache = Cache.open()
    theirs = cache.folder("tmp", "0123abcd-0123456789ab")
    build(cache, "ab")
    assert torches(cache) == "ab"
    assert theirs.is_dir()


def test_a_cell_does_not_wait_for_one_that_has_no_limit_and_may_want_its_download(own):
    def say(message):
        assert "waiting" not in message

    with cell(replace(own, limit=None), "a"), pytest.raises(FactoryError, match="no running"):
        build(own, "b", size=10 * MB, say=say)


@pytest.mark.parametrize("text", ["40", "lots", "-3GB", "40 gigs"])
def test_a_limit_that_is_no_size_is_refused(own, monkeypatch, text):
    monkeypatch.setenv(LIMIT, text)
    with pytest.raises(InputError, match="such as 40GB"):
        Cache.open()


@pytest.mark.parametrize(("text", "size"), [("40G", 40e9), ("40gb", 40e9), (" 1.5 GiB", 3 << 29)])
def test_a_limit_is_read_as_people_write_it(own, monkeypatch, text, size):
    monkeypatch.setenv(LIMIT, text)
    assert Cache.open().limit == size
