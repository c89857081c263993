"""The whole loop, with the quick cell: a user asks, the factory builds, and the user has it."""

import shutil
import subprocess

import pytest

from support import real, servers, tools


@pytest.mark.slow
def test_a_requested_cell_is_built_and_installed(quick, job, no_qemu, tmp_path):
    matrix = [
        "--matrix",
        shutil.copy(tools.REPOSITORY / "matrix.yaml", tmp_path),
        "--profile",
        "quick",
    ]
    loader = next(quick.folder.glob("dist/packages/ds_prebuilt_ops-*.whl"))
    user = real.Trainer(tmp_path, job).pip("install", "deepspeed==0.20.3", loader)
    port, index, requests = servers.free_port(), tmp_path / "index", tmp_path / "requests"
    serve = [quick.factory, "serve", index, "--port", port, "--requests", requests, *matrix]
    with servers.process(port, *serve) as url:
        command = [user.bin / "ds-prebuilt-ops", "request", "--wait", "-i", f"{url}/simple"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as waiting:
            assert waiting.stderr.readline().startswith("Requested")
            flags = ["--requested", requests, "--out", index, "--backend", "host"]
            try:
                quick.run("build", *matrix, *flags, env=no_qemu)
                waiting.communicate(timeout=300)
            finally:
                waiting.kill()
    assert waiting.returncode == 0
    assert "/ds_prebuilt_ops_bin/" in user.load("CPUAdamBuilder")["CPUAdamBuilder"]["load"]
