"""conda's and mamba's settings, against mirrors and proxies on loopback."""

import asyncio
import base64
import hashlib
import io
import json
import os
import socket
import ssl
import tarfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler
from urllib.parse import urlsplit

import pytest

from opfactory.cache import Cache
from opfactory.errors import FactoryError, InputError, NoNetworkError
from opfactory.provision import conda, conda_forge, condarc
from support import servers, tools

MIRROR = "https://mirror.test/conda-forge"


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    prefixes = ("CONDA", "MAMBA", "XDG_CONFIG", "REQUESTS_CA", "CURL_CA")
    for name in os.environ:
        if name.startswith(prefixes) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def fresh(job, tmp_path):
    return replace(job, cache=Cache(tmp_path / "cache"))


@pytest.fixture
def mirror(tmp_path, recipes):
    """A handler that serves a conda-forge of one package, and notes each request."""
    folder = tmp_path / "served/conda-forge"
    record = {"name": "ours", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "ours.txt", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(record), "info/paths.json": json.dumps(paths)}
    files["info/licenses/LICENSE"] = "Free."
    for subdir in ("noarch", *(one.subdir for one in recipes.toolchain.machines.values())):
        (folder / subdir).mkdir(parents=True)
        (folder / subdir / "repodata.json").write_text('{"packages": {}}')
    package = folder / "noarch/ours-1-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in (files | {"ours.txt": "from the mirror"}).items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    record["sha256"] = hashlib.sha256(package.read_bytes()).hexdigest()
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": {package.name: record}}))

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            handler.seen.append((path, self.headers["Authorization"]))
            return super().translate_path(urlsplit(path).path.removeprefix("/t/secret"))

        def log_message(self, *_):
            pass

    handler = partial(Handler, directory=folder.parent)
    handler.seen = []
    return handler


def installed_by(job):
    return (conda.install(job, "ours", ["ours"]).path / "ours.txt").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "channel_alias: https://mirror.test/",
        "\ufeff# Ours.\r\nchannel_alias: 'https://mirror.test'\r\nproxy_servers:\r\nsolver: x\r\n",
        "channel_alias: https://${MIRROR_HOST}",
        "channel_alias: https://other.test\ncustom_channels: {conda-forge: https://mirror.test}",
        f"channels: [defaults, conda-forge, '{MIRROR}/']",
        f"custom_multichannels: {{conda-forge: ['{MIRROR}']}}",
        f"mirrored_channels: {{conda-forge: ['{MIRROR}']}}",
    ],
)
def test_each_way_to_name_a_mirror(home, monkeypatch, text):
    monkeypatch.setenv("MIRROR_HOST", "mirror.test")
    (home / ".condarc").write_bytes(text.encode())
    assert condarc.read().mirrors == (MIRROR,)


def test_each_place_overrides_those_before_it(home, monkeypatch):
    for name, value in {"CONDA_EXE": "base/bin/conda", "CONDA_PREFIX": "env"}.items():
        monkeypatch.setenv(name, str(home / value))
    monkeypatch.setenv("CONDARC", str(home / "named"))
    places = ["base/.condarc", ".conda/condarc.d/a.yml", ".condarc", ".mambarc", "env/condarc"]
    for number, place in enumerate([*places, "named"]):
        (home / place).parent.mkdir(parents=True, exist_ok=True)
        (home / place).write_text(f"channel_alias: https://{number}.test")
        assert condarc.read().mirrors == (f"https://{number}.test/conda-forge",)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "https://mirror.test")
    assert condarc.read().mirrors == (MIRROR,)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: 1\nchannel_alias: [https://me:secret@x\n", r"\.condarc:\d: this is not valid YAML"),
        ("channel_alias:https://me:secret@x", "not a list of `key: value` lines"),
        ("proxy_servers: http://me:secret@x", "proxy_servers: Input should be a valid dict"),
        ("channel_alias: mirror.test", "not a URL"),
        ("ssl_verify: ~/gone.pem", "no certificates at .*gone.pem"),
        ("proxy_servers: {https: 'http://me:secret@x:port'}", "not a valid URL"),
    ],
)
def test_a_wrong_setting_is_named_without_its_value(home, text, expected):
    (home / ".condarc").write_text(text)
    with pytest.raises(InputError, match=expected) as caught:
        conda_forge.Connection.of_user()
    assert "secret" not in str(caught.value)


def test_a_mirror_gets_its_login_and_the_cache_does_not(home, fresh, mirror):
    with servers.in_thread(mirror) as address:
        (home / ".condarc").write_text(f"channel_alias: http://me:se%40cret@{address}/t/secret")
        assert installed_by(fresh) == "from the mirror"
    assert {login for _, login in mirror.seen} == {
        "Basic " + base64.b64encode(b"me:se@cret").decode()
    }
    files = (path for path in fresh.cache.root.rglob("*") if path.is_file())
    assert [path for path in files if b"cret" in path.read_bytes().replace(bytes(home), b"")] == []


def test_a_cache_that_has_moved_keeps_its_licences(home, fresh, mirror):
    (home / ".condarc").write_text("channel_alias: ~/served")
    installed = conda.install(fresh, "ours", ["ours"])
    moved = fresh.cache.root.rename(home / "moved") / installed.path.relative_to(fresh.cache.root)
    assert conda.licences(replace(installed, path=moved), "ours") == {"LICENSE": b"Free."}


def test_a_folder_can_be_the_mirror(home, fresh, mirror):
    (home / ".condarc").write_text("channel_alias: ~/served")
    assert installed_by(fresh) == "from the mirror"


def test_a_proxy_is_used_before_that_of_the_variables(home, fresh, mirror, monkeypatch):
    closed = f"http://127.0.0.1:{servers.free_port()}"
    monkeypatch.setenv("http_proxy", closed)
    with servers.in_thread(mirror) as proxy:
        text = f"channel_alias: {closed}\nproxy_servers:\n  http: http://{proxy}"
        (home / ".condarc").write_text(text)
        assert installed_by(fresh) == "from the mirror"
    assert all(path.startswith(closed) for path, _ in mirror.seen)


@pytest.mark.parametrize("setting", ["~/ours.pem", "false"])
def test_a_mirrors_own_certificate(home, fresh, mirror, setting):
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ours"]
    request += ["-keyout", "key", "-out", "ours.pem"]
    for extension in ("subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"):
        request += ["-addext", extension]
    tools.run(tools.need("openssl"), *request, cwd=home)
    tls, before = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), dict(os.environ)
    tls.load_cert_chain(home / "ours.pem", home / "key")
    with servers.in_thread(mirror, tls) as address:
        (home / ".condarc").write_text(f"channel_alias: https://{address}")
        with pytest.raises(NoNetworkError, match="invalid peer certificate"):
            installed_by(fresh)
        (home / ".condarc").write_text(f"channel_alias: https://{address}\nssl_verify: {setting}")
        assert installed_by(fresh) == "from the mirror"
    assert os.environ == before


def test_of_several_mirrors_one_that_answers_will_do(home, fresh, mirror):
    with servers.in_thread(mirror) as address:
        urls = [f"http://{at}/conda-forge" for at in (f"127.0.0.1:{servers.free_port()}", address)]
        (home / ".mambarc").write_text(f"mirrored_channels:\n  conda-forge: {urls}")
        connection = conda_forge.Connection.of_user()
        asyncio.run(connection.check())
        assert list(connection.config.mirrors.values()) == [urls[1:]]
        assert installed_by(fresh) == "from the mirror"


def test_a_mirror_that_is_closed_silent_or_empty_is_named(home, fresh, mirror, monkeypatch):
    def failure(address, kind):
        (home / ".condarc").write_text(f"channel_alias: http://{address}/t/secret/none")
        with pytest.raises(kind) as caught:
            installed_by(fresh)
        assert "secret" not in str(caught.value)
        return str(caught.value)

    closed = f"127.0.0.1:{servers.free_port()}"
    said = failure(closed, NoNetworkError)
    assert f"{closed}/t/****/none/conda-forge: Connection refused" in said
    with servers.in_thread(mirror) as address:
        assert "404" in failure(address, FactoryError)
    monkeypatch.setattr(conda_forge, "PATIENCE", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no answer in" in failure(f"127.0.0.1:{silent.getsockname()[1]}", NoNetworkError)


def test_with_a_compiler_in_the_cache_no_network_is_needed_in_advance(home, fresh):
    (home / ".condarc").write_text(f"channel_alias: http://127.0.0.1:{servers.free_port()}")
    with pytest.raises(NoNetworkError):
        conda.check_reachable(fresh)
    fresh.cache.entry("toolchains", "gcc-linux-64-0", lambda path: None)
    conda.check_reachable(fresh)
