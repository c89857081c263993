"""Real servers on loopback: opfactory's own, devpi, pypiserver and moto's S3."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
import urllib.request
import uuid
from dataclasses import dataclass
from http.server import ThreadingHTTPServer

import pytest

from . import tools


@dataclass
class Served:
    destination: str
    """What ``publish --to`` takes."""
    url: str
    """What ``--index-url`` takes."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def process(port, *command, cwd=None):
    quiet = subprocess.DEVNULL
    server = subprocess.Popen([str(word) for word in command], stdout=quiet, stderr=quiet, cwd=cwd)
    try:
        for _ in range(1200):
            assert server.poll() is None, f"{command} exited"
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def in_thread(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def request(url, method="GET", body=None, **headers):
    with urllib.request.urlopen(
        urllib.request.Request(url, body, headers, method=method)
    ) as response:
        return response.read()


@contextlib.contextmanager
def static(folder, *flags):
    for name in ("simple", "packages"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    port = free_port()
    with process(
        port, sys.executable, "-m", "opfactory", "serve", folder, "--port", port, *flags
    ) as url:
        yield Served(str(folder), f"{url}/simple")


@contextlib.contextmanager
def pypiserver(folder):
    port = free_port()
    flags = ["--host=127.0.0.1", f"--port={port}", "-a.", "-P.", "--disable-fallback"]
    with process(port, tools.need("pypi-server"), "run", *flags, folder) as url:
        yield Served(url.replace("://", "://anyone:anything@"), f"{url}/simple")


@contextlib.contextmanager
def devpi(folder):
    port = free_port()
    tools.run(
        tools.need("devpi-init"), "--serverdir", folder, "--no-root-pypi", "--root-passwd=s3cret"
    )
    flags = [f"--serverdir={folder}", "--host=127.0.0.1", f"--port={port}", "--offline-mode"]
    # Its default key derivation takes seconds for each request.
    flags += ["--argon2-memory-cost=8", "--argon2-parallelism=1", "--argon2-time-cost=1"]
    with process(port, tools.need("devpi-server"), *flags) as url:
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        login = "Basic " + base64.b64encode(b"root:s3cret").decode()
        settings = json.dumps({"bases": [], "volatile": False}).encode()
        request(f"{url}/root/ops", "PUT", settings, Authorization=login, **headers)
        yield Served(
            f"{url}/root/ops/".replace("://", "://root:s3cret@"), f"{url}/root/ops/+simple"
        )


@pytest.fixture(scope="session")
def new_bucket():
    """Return a function that makes an index in a new, publicly readable bucket."""
    port = free_port()
    with (
        process(port, tools.need("moto_server"), "-H", "127.0.0.1", "-p", port) as url,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "ACCESS_KEY_ID": "dummy",
            "SECRET_ACCESS_KEY": "dummy",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
            "ENDPOINT_URL": url,
        }.items():
            patch.setenv(f"AWS_{name}", value)

        def make():
            bucket = f"b{uuid.uuid4().hex}"
            request(f"{url}/{bucket}", "PUT")
            anyone = {
                "Effect": "Allow",
                "Principal": "*",
                "Action": "s3:*",
                "Resource": f"arn:aws:s3:::{bucket}/*",
            }
            policy = json.dumps({"Version": "2012-10-17", "Statement": [anyone]}).encode()
            request(f"{url}/{bucket}?policy", "PUT", policy, **{"Content-Type": "application/json"})
            return Served(f"s3://{bucket}/team/ops", f"{url}/{bucket}/team/ops/simple")

        yield make


@pytest.fixture
def redis(tmp_path):
    port = free_port()
    flags = ["--bind", "127.0.0.1", "--port", port, "--dir", tmp_path, "--requirepass", "s3cr$t"]
    with process(port, tools.need("redis-server"), *flags):
        yield f"redis://s3cr$t@127.0.0.1:{port}"
