"""An index on loopback that fails in the ways that real ones do."""

import contextlib
import hashlib
import io
import os
import sys
import tarfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from opfactory import matrix
from opfactory.cache import Cache
from opfactory.cell import Release
from opfactory.errors import FactoryError
from opfactory.provision import deepspeed, pip, toolchain, torch
from support import servers, standins


@pytest.fixture
def job(job, tmp_path, monkeypatch):
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_CACHE_DIR", str(tmp_path / "pip"))
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setattr(pip, "_PAUSE_SECONDS", 0)
    return replace(job, cache=Cache(tmp_path / "cache"))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Serve one wheel. While the list of faults has any, the first is used up by a request."""
    wheel = standins.package(tmp_path, "leaf", "1", {"leaf.txt": os.urandom(4096)})
    data = wheel.read_bytes()

    @contextlib.contextmanager
    def start(faults):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                is_file = self.path.endswith(".whl")
                applies = faults and isinstance(faults[0], str) == is_file
                fault = faults.pop(0) if applies else None
                link = f'<a href="/{wheel.name}#sha256={hashlib.sha256(data).hexdigest()}">x</a>'
                body = data if is_file else link.encode()
                self.send_response(fault if isinstance(fault, int) else 200)
                self.send_header("Content-Type", "application/zip" if is_file else "text/html")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write({"cut": body[:1000], "corrupt": body[::-1]}.get(fault, body))

            def log_message(self, *_):
                pass

        with servers.in_thread(Handler) as host:
            monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@{host}/simple")
            yield

    return start


def fetch(job):
    return pip.site(job, "leaf", "leaf", ["leaf"], Path(sys.executable)).path / "leaf.txt"


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (401, "answered 401. Check the credentials"),
        (429, "answered 429. Try again later"),
        (503, "answered 503. Try again later"),
        ("cut", "cut short or damaged"),
        ("corrupt", "cut short or damaged"),
    ],
)
def test_a_lasting_fault_gets_one_message_and_a_passing_one_a_retry(job, serve, fault, message):
    with serve([fault] * 99), pytest.raises(FactoryError, match=message) as error:
        fetch(job)
    assert "hunter2" not in str(error.value) + job.log.path.read_text()
    with serve([] if fault == 401 else [fault]):
        assert fetch(job).stat().st_size == 4096


def test_a_wheel_cannot_write_outside_its_folder(tmp_path):
    wheel = standins.package(tmp_path, "leaf", "1", {"../escaped.txt": b""})
    with pytest.raises(FactoryError, match="damaged or unsafe"):
        pip.unpack([wheel], tmp_path / "site")
    assert not (tmp_path / "escaped.txt").exists()


@pytest.mark.parametrize(("member", "kept"), [("ds/../../../escaped", None), ("ds/setup.py", 60)])
def test_an_sdist_that_is_unsafe_or_cut(job, member, kept, tmp_path, monkeypatch):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(member))

    def download(job, folder, *_, **__):  # pip would refuse it first. This is the second guard.
        (folder / "deepspeed-9.9.9.tar.gz").write_bytes(packed.getvalue()[:kept])

    monkeypatch.setattr(pip, "download", download)
    monkeypatch.setattr(deepspeed, "setuptools", lambda _: tmp_path)
    with pytest.raises(FactoryError, match="damaged or unsafe"):
        deepspeed.fetch(job, Release("9.9.9"))
    assert not list(tmp_path.rglob("escaped"))


def test_what_only_pytorchs_index_has_is_taken_from_there(job, tmp_path, monkeypatch):
    """As the Triton of torch 2.7.1+cu128 for aarch64."""
    ours, theirs = tmp_path / "links", tmp_path / "whl/cu128/triton"
    for folder in (ours, theirs, tmp_path / "simple"):
        folder.mkdir(parents=True)
    standins.torch(ours, "2.7.1+cu128", "12.8", requires=["triton==3.3.1"])
    standins.package(ours, "setuptools", "80", {})
    triton = standins.package(theirs, "triton", "3.3.1", {"triton/__init__.py": b""})
    (theirs / "index.html").write_text(f'<a href="{triton.name}">triton</a>')
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "simple").as_uri())
    monkeypatch.setenv("PIP_FIND_LINKS", str(ours))
    table = job.recipes.torch.model_copy(update={"index": (tmp_path / "whl").as_uri()})
    job = replace(job, recipes=replace(job.recipes, torch=table))
    site = torch.install(job, Path(sys.executable), "2.7.1", "12.8", "aarch64")
    assert (site / "triton/__init__.py").exists()


def test_a_torch_that_the_recipes_lack_is_read_from_its_wheel(job, tmp_path, monkeypatch):
    standins.torch(tmp_path, "2.14.2", "13.7", gpu_code=b"sm_80 sm_90a sm_120 compute_120")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr(toolchain, "python", lambda *_: Path(sys.executable))
    (tmp_path / "matrix.yaml").write_text(
        "{deepspeed: 0.20.3, python: current, torch: 2.14.2, cuda: [pypi, 12.6]}"
    )
    read = matrix.read(tmp_path / "matrix.yaml", None, job.recipes)
    pypis, other = matrix.expand(read, job.recipes).cells
    cell = matrix.settle(pypis, torch.learn(job, pypis))
    assert (cell.cuda, cell.gpu_arch) == ("13.7", ("8.0", "9.0", "12.0+PTX"))
    assert matrix.settle(pypis, torch.learn(replace(job, offline=True), pypis)) == cell

    table = job.recipes.torch.model_copy(update={"index": (tmp_path / "whl").as_uri()})
    with pytest.raises(FactoryError, match=r"found no torch==2\.14\.2\+cu126"):
        torch.learn(replace(job, recipes=replace(job.recipes, torch=table)), other)


@pytest.mark.parametrize("setting", ["PIP_CONSTRAINT", "PIP_CONFIG_FILE"])
def test_the_users_constraints_do_not_reach_the_factorys_downloads(
    job, serve, tmp_path, monkeypatch, setting
):
    (tmp_path / "PIP_CONSTRAINT").write_text("leaf==2a0+vendor\n")
    (tmp_path / "PIP_CONFIG_FILE").write_text(f"[global]\nconstraint = {tmp_path}/PIP_CONSTRAINT\n")
    monkeypatch.setenv(setting, str(tmp_path / setting))
    with serve([]):
        assert pip.download(job, tmp_path / "got", ["leaf"], None)[0]["version"] == "1"
