"""The `training` set with every shortcut, and then a release that changes none of its ops."""

import json
import re
from pathlib import Path

import pytest

from opfactory.cell import Release, host_arch
from opfactory.provision import deepspeed, stack
from opfactory.verify import OpenWheel, clean_room
from support import tools


@pytest.fixture(scope="module")
def builds(opfactory, tmp_path_factory):
    folder = tmp_path_factory.mktemp("next")
    (folder / "matrix.yaml").write_text(
        "deepspeed: [0.18.1, 0.18.2]\npython: current\ntorch: 2.13.0+cpu\nops: training\n"
    )
    command = ["build", "--matrix", "--backend", "host", "--only"]
    runs = [opfactory(*command, f"deepspeed={name}", cwd=folder) for name in ("0.18.1", "0.18.2")]
    return runs, sorted(folder.glob("dist/packages/ds_prebuilt_ops_bin-*.whl"))


def test_every_file_takes_its_quickest_way(builds):
    said = builds[0][0].stderr
    assert re.search("(compiled|reused) pybind11", said)
    assert not re.search("the plain way|fewer shortcuts", said)


def test_the_next_release_has_the_same_libraries_and_its_own_manifest(builds):
    (_, second), wheels = builds
    assert "no op has changed" in second.stderr
    old, new = map(OpenWheel.read, wheels)
    assert old.libraries == new.libraries
    assert new.manifest.target.deepspeed == "0.18.2"
    assert new.manifest.source_sha256 != old.manifest.source_sha256


def test_only_the_check_that_has_no_deepspeed_in_it_is_skipped(builds):
    tools.need(f"qemu-{host_arch()}-static", f"qemu-{host_arch()}")
    (_, second), wheels = builds
    assert "loading and running the ops" in second.stderr
    assert "have passed under qemu before" in second.stderr
    old, new = (json.loads(Path(f"{wheel}.json").read_text())["verified"] for wheel in wheels)
    assert old == new
    assert any("run under emulation" in row["checks"] for row in new)


def test_the_check_of_async_io_does_not_hang_on_one_core(builds, job, tmp_path):
    """There, DeepSpeed's handle deadlocks in its destructor about every other time."""
    wheel = OpenWheel.read(builds[1][0])
    installed = stack.install(job, deepspeed.fetch(job, Release("0.18.1")), wheel.manifest.target)
    code = (
        "import os, signal\n"
        "from ds_prebuilt_ops.checks import isolation, memory\n"
        "from ds_prebuilt_ops.loading import load\n"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "op = load.load('async_io', 'cpu.async_io.AsyncIOBuilder')\n"
        "def check(): signal.alarm(60); memory.async_io(op, 'cpu'); return 'ran'\n"
        "for _ in range(20): assert isolation.isolated(check)[0] != 'failed'"
    )
    tools.run(clean_room.make(job, installed, tmp_path, wheel.path), "-c", code)
