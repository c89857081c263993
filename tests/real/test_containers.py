import json
import os
import re
import shutil
import signal
import subprocess
import time
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from opfactory import backends
from support import real, servers, tiny, tools

NOBODY = 65534
SECRET = "s3cret-in-a-setting"


@pytest.fixture(scope="module")
def built(quick, podman):
    """The quick cell again, linked in a container from the objects that the host compiled."""
    flags = ["--matrix", "--profile", "quick", "--out", "from-container"]
    setting = {"PIP_EXTRA_INDEX_URL": f"http://me:{SECRET}@127.0.0.1:{servers.free_port()}/"}
    return quick.run("build", *flags, env=setting)


def test_auto_chooses_the_engine_and_gives_the_hosts_bytes(built, quick, podman, cache):
    assert "backend: container, on podman" in built.stderr
    assert re.search(r"(?s)compiling in localhost/opfactory-build.*linked cpu_adam", built.stderr)
    assert "again in localhost/opfactory-verify" in built.stderr
    wheel = quick.folder / "from-container/packages" / quick.wheel.name
    assert wheel.read_bytes() == quick.wheel.read_bytes()
    assert podman("ps", "-aq", "--filter=label=opfactory").stdout == ""
    logs = "".join(path.read_text() for path in cache.root.glob("logs/*.log"))
    assert SECRET not in logs + built.text


@pytest.mark.slow
def test_a_portable_cell_gives_the_hosts_bytes_too(podman, job, tmp_path):
    cell = {"deepspeed": "0.20.3", "python": "any", "torch": "any", "cuda": "cpu"}
    (tmp_path / "matrix.yaml").write_text(json.dumps(cell | {"ops": "cpu_adam"}))
    cell, plain = tiny.cell_of(job, tmp_path), replace(job, plain=True)
    on_the_host = real.produce(plain, cell, backends.HostBackend(), tmp_path).read_bytes()
    container = backends.choose(job, "container")[0]
    assert real.produce(plain, cell, container, tmp_path).read_bytes() == on_the_host


def test_a_container_compiles_the_hosts_bytes_and_leaves_them_to_the_user(
    built, job, cache, redis, tmp_path, monkeypatch
):
    tiny.write_fork(job, tmp_path / "fork", answer=uuid.uuid4().int % 10**9)
    tiny.write_matrix(tmp_path, {"path": "fork"})
    cell, steps = tiny.cell_of(job, tmp_path), []
    job = replace(job, progress=steps.append)
    container = backends.choose(job, "container")[0]

    class ForAnotherUser(backends.HostBackend):
        def build_wheel(self, job, project, folder):
            root = project.layout.root
            owner = NOBODY if os.geteuid() == 0 else os.geteuid()
            tools.run("chown", "-hR", owner, root)
            cache.root.chmod(0o755)  # A real owner of a project can read its cache.
            wheel = container.build_wheel(job, project, folder)
            assert {path.stat().st_uid for path in root.glob("obj/*.o")} == {owner}
            return wheel

    def build(backend):
        shutil.rmtree(cache.root / "test-objects", ignore_errors=True)
        cache.folder("test-objects").chmod(0o777)
        steps.clear()
        wheel = real.produce(job, cell, backend, tmp_path).read_bytes()
        return wheel, sum(".cc baseline" in step and "compiled " in step for step in steps)

    for module in ("backends.container", "project.object_cache"):
        monkeypatch.setattr(f"opfactory.{module}.OBJECTS", "test-objects")
    wheel, compiled = build(backends.HostBackend())
    monkeypatch.setenv("OPFACTORY_REMOTE_CACHE", redis)
    assert [compiled, build(ForAnotherUser()), build(container)] == [1, (wheel, 1), (wheel, 0)]


def test_training_offline_as_nobody_on_a_read_only_system(built, trainer, podman, cache, tmp_path):
    image = re.search(r"localhost/opfactory-verify:\w+", built.stderr)[0]
    # The folders above these are private, but in the container they are made anew.
    mounts = [cache.root / "torch", cache.root / "toolchains", trainer.bin.parent, real.EXAMPLE]
    flags = [f"--volume={path}:{path}:ro" for path in mounts]
    flags += ["--rm", "--network=none", "--read-only", "--read-only-tmpfs=false", "--shm-size=1g"]
    flags += ["--env=GLOO_SOCKET_IFNAME=lo", "--tmpfs=/tmp"]
    script = f"id -u; ! command -v cc; {trainer.bin}/deepspeed --num_gpus 2 {real.EXAMPLE}"
    output = podman("run", *flags, image, "sh", "-ec", script).stdout
    assert output.split()[0] == str(NOBODY)
    result = json.loads(re.search(r"(?m)^\{.*\}$", output)[0])
    assert result["ranks"] == 2
    assert "/ds_prebuilt_ops_bin/" in result["op"]
    assert result["losses"][-1] < result["losses"][0] / 2


def test_the_container_sees_only_the_cache_and_ctrl_c_removes_it(
    built, quick, podman, cache, fork, tmp_path
):
    with (fork / "csrc/cpu/adam/fused_adam.cpp").open("a") as source:
        source.write(f"// {uuid.uuid4()}\n")
    tiny.write_matrix(tmp_path, {"path": fork}, ops="fused_adam")
    # If the tests were started in the background, they and their children ignore SIGINT.
    command = ["env", "--default-signal=INT", quick.factory, "build", "--matrix"]
    command += ["--backend", "container"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as build:
        running = ""
        while "cc1plus" not in (running and podman("top", running, "args", status=None).stdout):
            assert build.poll() is None
            time.sleep(0.5)
            running = podman("ps", "-q", "--filter=label=opfactory").stdout.strip()
        (container,) = json.loads(podman("inspect", running).stdout)
        os.killpg(build.pid, signal.SIGINT)
    assert build.returncode == 130
    assert podman("ps", "-aq", "--filter=label=opfactory").stdout == ""
    assert container["HostConfig"]["NetworkMode"] == "none"
    assert all(mount["Source"].startswith(str(cache.root)) for mount in container["Mounts"])
    # The project, the objects, and the locks by which the run's cells take turns.
    assert sum(mount["RW"] for mount in container["Mounts"]) == 3


def test_without_an_engine_auto_says_so_and_container_fails(quick, tmp_path):
    flags, no_engine = ["--matrix", "--profile", "quick"], {"PATH": tmp_path}
    auto = quick.run("fetch", *flags, env=no_engine)
    assert re.search("backend: host, since no .* engine answers", auto.stderr)
    named = quick.run("fetch", *flags, "--backend", "container", env=no_engine, status=1)
    assert "--backend host" in named.stderr


@pytest.mark.parametrize("also_by_its_name", [True, False])
def test_a_docker_that_is_really_podman(built, job, tmp_path, monkeypatch, also_by_its_name):
    (tmp_path / "bin").mkdir()
    for program in Path(tools.need("podman")).parent.iterdir():
        if program.name != "docker" and (also_by_its_name or program.name != "podman"):
            (tmp_path / "bin" / program.name).symlink_to(program)
    (tmp_path / "bin/docker").symlink_to(tools.need("podman"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}/usr/sbin")
    monkeypatch.delenv("OPFACTORY_ENGINE")
    backend, why = backends.choose(job, "container")
    assert why == "container, on podman"

    tiny.write_fork(job, tmp_path / "fork")
    tiny.write_matrix(tmp_path, {"path": "fork"})
    cell = tiny.cell_of(job, tmp_path)
    assert real.produce(job, cell, backend, tmp_path).exists()
