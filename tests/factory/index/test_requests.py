import json
import subprocess
import urllib.error

import pytest

from opfactory.cell import host_arch
from opfactory.index import companions, open_static
from support import servers, standins

MATRIX = "deepspeed: [0.20.2, 0.20.3]\npython: current\ntorch: [2.12.0, 2.13.0]\ncuda: cpu\n"
CELL = {"deepspeed": "0.20.2", "python": standins.PYTHON, "torch": "2.13.0", "cuda": "cpu"}
CELL["arch"] = host_arch()


@pytest.fixture
def url(tmp_path, job):
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    companions.add_loader(job, index := open_static(str(tmp_path / "dist")))
    index.refresh()
    flags = ["--requests", tmp_path / "requests", "--matrix", tmp_path / "matrix.yaml"]
    with servers.static(tmp_path / "dist", *flags) as served:
        yield served.url


def post(url, values):
    body = json.dumps(values).encode()
    try:
        return json.loads(servers.request(url.replace("/simple", "/requests"), "POST", body))[
            "state"
        ]
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.fixture
def user(make_environment, upstream):
    names = ("torch-2.13.0+cpu", "deepspeed-0.20.2")
    return make_environment().put_loader().put(*(upstream / f"{n}-py3-none-any.whl" for n in names))


def test_only_what_the_matrix_allows_is_stored(url, tmp_path):
    assert post(url, CELL | {"torch": "2.11.0"}) == "refused"
    assert post(url, CELL | {"deepspeed": {"path": "../fork"}}) == "refused"
    assert [post(url, body) for body in (CELL | {"ops": "all"}, [], {})] == [400] * 3
    assert post(url, CELL | {"cuda": "x" * 2000}) == 413
    assert not list(tmp_path.glob("requests/*.json"))


def test_the_most_wanted_is_built_first_and_its_failure_reaches_who_waits(
    url, user, opfactory, tmp_path
):
    assert post(url, CELL | {"torch": "2.12.0"}) == "requested"
    assert user.cli("request", "-i", url).stdout.startswith("Requested: deepspeed 0.20.2")
    command = [user.python, "-m", "ds_prebuilt_ops", "request", "--wait", "-i", url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as waiting:
        waiting.stderr.readline()
        flags = ["--requested", "requests", "--offline", "--json", "--backend", "host"]
        empty = {"OPFACTORY_CACHE": tmp_path / "empty"}
        build = opfactory("build", "--matrix", *flags, cwd=tmp_path, env=empty, status=1)
        told = waiting.stderr.read()
    first, second = json.loads(build.stdout)
    assert [first["cell"], second["cell"]["torch"]] == [CELL, "2.12.0"]
    assert f"deepspeed-0.20.2-torch-2.13.0-cpu-python-{standins.PYTHON}" in first["log"]
    assert "torch 2.12.0+cpu" in build.stderr.splitlines()[-1]
    assert (waiting.returncode, first["error"] in told) == (1, True)

    status = json.loads(
        opfactory("status", "--requests", "requests", "--json", cwd=tmp_path).stdout
    )
    assert (len(status["failed"]), [row["count"] for row in status["requested"]]) == (2, [2, 1])


def test_an_index_that_takes_none_says_so(user, tmp_path, job, opfactory):
    standins.write_upstream(tmp_path)
    opfactory(
        "publish", standins.binary(tmp_path, standins.target("2.12.0")), "--to", tmp_path / "i"
    )
    with servers.static(tmp_path / "i") as served:
        assert (
            "ds-prebuilt-ops request" not in user.cli("install", "-i", served.url, status=1).stderr
        )
        assert "takes no requests" in user.cli("request", "-i", served.url, status=1).stderr
