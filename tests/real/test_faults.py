"""The factory under kills, rivals and a full disk, on a cell that builds in seconds."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid

import pytest

from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.errors import FactoryError
from support import real, tiny, tools

BUILD = [sys.executable, "-m", "opfactory", "build", "--matrix", "--backend", "host"]


@pytest.fixture(scope="module")
def folder(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "my $wheels, é"
    tiny.write_fork(job, folder / "our fork", answer=uuid.uuid4().int % 10**9)
    tiny.write_matrix(folder, {"path": "our fork"})
    return folder


@pytest.fixture(scope="module")
def start(folder, no_qemu):
    def popen(out, **variables):
        return subprocess.Popen(
            [*BUILD, "--out", out],
            cwd=folder,
            env=os.environ | no_qemu | variables,
            start_new_session=True,
            stdout=subprocess.DEVNULL,
        )

    return popen


@pytest.fixture(scope="module")
def reference(start, folder, job, cache):
    """Two builds at once, with one cache and one index. Return the wheel, and their duration."""
    cell = tiny.cell_of(job, folder)
    pipeline.fetch_cell(job, cell, HostBackend())
    began = time.monotonic()
    with start("dist") as one, start("dist") as other:
        assert (one.wait(), other.wait()) == (0, 0)
    return real.wheel_in(folder / "dist"), time.monotonic() - began


def test_two_builds_share_a_cache_and_an_index(reference, folder):
    wheel, _ = reference
    assert [op.name for op in wheel.manifest.ops] == ["tiny"]
    assert ".fork.x" in wheel.path.name
    assert (folder / "dist/simple/ds-prebuilt-ops-bin/index.html").read_text().count("<a ") == 1


@pytest.mark.parametrize("kills", [1, pytest.param(50, marks=pytest.mark.slow)])
def test_after_a_kill_the_next_run_completes(kills, reference, start, cache, tmp_path):
    wheel, duration = reference
    moments, killed = random.Random(kills), 0
    while killed < kills:
        out = tmp_path / uuid.uuid4().hex
        # So that a kill may also fall into the filling of a cache entry.
        name = f"0.20.3-{wheel.manifest.source_sha256[:12]}"
        for kind in ("deepspeed", "deepspeed-wheels"):
            shutil.rmtree(cache.root / kind / name)
        with start(out) as build, contextlib.suppress(subprocess.TimeoutExpired):
            try:
                build.wait(moments.uniform(0, duration))
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(build.pid, signal.SIGKILL)
        killed += build.returncode == -signal.SIGKILL
        with start(out) as again:
            assert again.wait() == 0
        assert real.wheel_in(out).files == wheel.files
        assert wheel.path.name in (out / "simple/ds-prebuilt-ops-bin/index.html").read_text()


@pytest.mark.parametrize(("full", "size"), [("tmp", "8m"), ("index", "8k")])
def test_a_full_disk(full, size, reference, folder, cache, no_qemu, tmp_path):
    mount = cache.root / "tmp" if full == "tmp" else tmp_path
    own_mounts = [tools.need("unshare"), "--mount", *tools.AS_ROOT]
    script = f'mount -t tmpfs -o size={size} small "$0" && exec "$@"'
    command = [*own_mounts, "sh", "-c", script, mount, *BUILD, "--out", tmp_path]
    result = tools.run(*command, cwd=folder, env=no_qemu, status=1)
    assert "is full. Free some space" in result.stderr
    assert "Traceback" not in result.stderr


def test_all_finds_an_op_that_the_recipes_lack(folder, job, tmp_path):
    tiny.write_matrix(tmp_path, {"path": folder / "our fork"}, ops="all")
    cell = tiny.cell_of(job, tmp_path)
    with real.project_of(job, cell) as project:
        assert {"tiny", "cpu_adam"} <= {op.name for op in project.manifest.ops}
        assert "no such op" in project.manifest.omitted["fused_adam"]


@pytest.mark.parametrize("deaths", [1, 99])
def test_a_compiler_killed_for_memory(deaths, folder, job, reference, tmp_path, monkeypatch):
    class Starved(HostBackend):
        def build_wheel(self, job, project, out):
            launcher = project.layout.root / "toolchain/ccache"
            real_one = launcher.resolve()
            launcher.unlink()
            launcher.write_text(
                "#!/bin/sh\n"
                f"for n in $(seq {deaths}); do mkdir '{tmp_path}'/$n && kill -9 $$; done\n"
                f"exec '{real_one}' \"$@\"\n"
            )
            launcher.chmod(0o755)
            return super().build_wheel(job, project, out)

    monkeypatch.setenv("OPFACTORY_JOBS", "2")
    cell = tiny.cell_of(job, folder)
    arguments = job, cell, Starved(), tmp_path
    if deaths == 1:
        assert real.produce(*arguments).read_bytes() == reference[0].path.read_bytes()
    else:
        with pytest.raises(FactoryError, match=r"killed on .* even when run alone"):
            real.produce(*arguments)
