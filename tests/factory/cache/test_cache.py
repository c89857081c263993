import json
import os
import subprocess
import sys
import time

import pytest

from opfactory.cache import MARKER, Cache, pruning
from opfactory.errors import FactoryError, InputError
from opfactory.system import resources

LARGE = bytes(1 << 20)


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path / "cache"))
    return Cache.open()


def torch(cache, name, days_unused=0):
    def fill(path):
        (path / "libcublas.so").write_bytes(LARGE)
        cache.share(path)

    path = cache.entry("torch", name, fill)
    os.utime(path / MARKER, (time.time() - days_unused * 86400,) * 2)
    return path


def test_a_large_file_is_stored_once_and_goes_with_its_last_user(own, opfactory):
    def cache(*flags):
        return json.loads(opfactory("cache", "--json", *flags).stdout)

    old, new = torch(own, "old", 40), torch(own, "new")
    (own.root / "notes.txt").write_text("not the factory's")
    assert (old / "libcublas.so").samefile(new / "libcublas.so")
    assert cache()["bytes"] == {"torch": len(LARGE)}
    assert "1.0 MB" in opfactory("cache").stdout
    assert (cache("--prune")["freed"], old.exists()) == (0, False)
    assert (new / "libcublas.so").read_bytes() == LARGE
    assert cache("--prune", "--older-than", 0)["freed"] == len(LARGE)
    assert (own.root / "notes.txt").exists()


def test_using_an_entry_keeps_it(own):
    path = torch(own, "old", 40)
    own.entry("torch", "old", pytest.fail)
    pruning.prune(own, 30)
    assert path.exists()


def test_a_damaged_shared_file_is_not_passed_on(own):
    (torch(own, "one") / "libcublas.so").write_bytes(b"damaged")
    assert (torch(own, "two") / "libcublas.so").read_bytes() == LARGE


def test_a_running_build_stops_pruning_and_a_killed_one_is_cleared_away(own):
    code = (
        "from opfactory.cache import Cache\n"
        "with Cache.open().scratch() as path: print(path, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as build:
        scratch = build.stdout.readline().strip()
        with pytest.raises(FactoryError, match="a build is using"):
            pruning.prune(Cache.open(), 0)
        assert os.path.isdir(scratch)
        build.kill()
    Cache.open()
    assert not os.path.exists(scratch)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 32),
        ("0::/job/step", {"job/cpu.max": "350000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/job/step", {"job/memory.max": str(7 << 30)}, 3),
        ("0::/job", {"job/memory.high": str(1 << 30)}, 1),
        ("4:memory:/not/mounted", {"memory/memory.limit_in_bytes": str(4 << 30)}, 2),
        *(
            (
                "3:cpu,cpuacct:/",
                {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "1000"},
                expected,
            )
            for quota, expected in (("5000", 5), ("-1", 32))
        ),
    ],
)
def test_parallelism_follows_the_cgroup(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32))
    monkeypatch.setattr(os, "sysconf", lambda _: 1 << 20)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": groups}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.parallel_compiles(tmp_path) == expected


def test_parallelism_can_be_set(monkeypatch):
    monkeypatch.setenv("OPFACTORY_JOBS", "7")
    assert resources.parallel_compiles() == 7
    monkeypatch.setenv("OPFACTORY_JOBS", "0")
    with pytest.raises(InputError, match="1 or more"):
        resources.parallel_compiles()


def test_a_folder_with_other_files_is_not_pruned_and_no_entry_is_outside(tmp_path, monkeypatch):
    (tmp_path / "deepspeed/mine").mkdir(parents=True)
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="a folder of its own"):
        pruning.prune(Cache.open(), 0)
    with pytest.raises(InputError, match="not a valid name"):
        Cache.open().entry("sdists", "../deepspeed/mine", pytest.fail)
    assert (tmp_path / "deepspeed/mine").exists()


def test_a_cache_at_the_home_of_an_unknown_user(monkeypatch):
    monkeypatch.setenv("OPFACTORY_CACHE", "~nobody-here/cache")
    with pytest.raises(InputError, match="Write its full path"):
        Cache.open()
