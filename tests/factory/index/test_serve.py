"""``opfactory serve``, as a process."""

import contextlib
import gzip
import http.client
import json
import re
import socket
import subprocess
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import pytest

from factory.index.visitor import BINARY, LOADER, Site, anchors, version_of
from opfactory.index import open_static, server
from support import servers, standins, tools

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """An index without the loader's wheel, before an upstream with every name."""
    folder = Site.in_folder(tmp_path_factory.mktemp("served"))
    wheels = tmp_path_factory.mktemp("wheels")
    wheel = standins.binary(wheels, standins.target())
    index = open_static(folder.destination)
    for path in (wheel, standins.deepspeed(wheels, "0.20.2")):
        index.add(path.name, path.read_bytes(), standins.VERIFIED)
    index.refresh()

    class Upstream(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"upstream's {self.path}".encode())

        def log_message(self, *arguments):
            pass

    with servers.in_thread(Upstream) as upstream:
        command = [sys.executable, "-m", "opfactory", "serve", folder.root, "--port", "0"]
        command += ["--upstream", f"http://{upstream}/simple/"]
        log = wheels / "access.log"
        with (
            log.open("w") as file,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True) as process,
        ):
            try:
                url = process.stdout.readline().split()[-1]
                yield SimpleNamespace(
                    url=url, folder=folder, wheel=wheel, upstream=upstream, log=log
                )
            finally:
                process.kill()


def ask(url, path, method="GET", **headers):
    """Send the path as it is, and follow no redirect."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        return response


def test_it_listens_on_loopback_only(served):
    address = urlsplit(served.url)
    assert address.hostname == "127.0.0.1"
    # The port would be taken on this other loopback address too, had it bound them all.
    socket.create_server(("127.0.0.2", address.port)).close()


def test_it_serves_the_files(served):
    wheel = ask(served.url, f"/packages/{quote(served.wheel.name)}")
    assert wheel.body == served.wheel.read_bytes()
    metadata = ask(served.url, f"/packages/{quote(served.wheel.name)}.metadata")
    assert metadata.body.startswith(b"Metadata-Version")
    assert ask(served.url, "/").body == (served.folder.root / "index.html").read_bytes()


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("", "text/html"),
        ("*/*", "text/html"),
        (JSON, JSON),
        (HTML, HTML),
        ("application/vnd.pypi.simple.latest+json", JSON),
        (f"{JSON}, {HTML}; q=0.1, text/html; q=0.01", JSON),
        (f"{JSON};q=0.2, text/html", "text/html"),
        (f"{JSON};q=0, {HTML};q=0.5", HTML),
    ],
)
def test_content_negotiation(served, accept, kind):
    for path in ("simple", f"simple/{BINARY}"):
        response = ask(served.url, f"/{path}/", Accept=accept)
        page = served.folder.root / path / ("index.json" if kind == JSON else "index.html")
        assert (response.headers.get_content_type(), response.body) == (kind, page.read_bytes())
        assert response.headers["Vary"].split(",")[0] == "Accept"


def test_a_name_may_be_spelt_otherwise(served):
    page = servers.request(f"{served.url}/DS_Prebuilt.Ops_bin", Accept=JSON)
    assert json.loads(page)["name"] == BINARY


def test_it_is_read_only(served):
    before = served.folder.contents()
    for path in ("/", "/simple/", f"/simple/{BINARY}/", f"/packages/{quote(served.wheel.name)}"):
        for method in ("POST", "PUT", "DELETE"):
            assert ask(served.url, path, method).status == 405
    assert served.folder.contents() == before


@pytest.mark.parametrize(
    "path",
    ["/records.json", "/packages/../records.json", "/packages/%2e%2e/records.json", "/simple/../"],
)
def test_nothing_else_in_the_folder_is_served(served, path):
    assert ask(served.url, path).status == 404


def test_other_names_go_upstream(served):
    response = ask(served.url, "/simple/Typing_Extensions/")
    assert response.headers["Location"] == f"http://{served.upstream}/simple/typing-extensions/"
    assert servers.request(f"{served.url}/torch/") == b"upstream's /simple/torch/"


def test_our_names_never_go_upstream_even_before_they_are_published(served, tmp_path):
    assert ask(served.url, "/simple/deepspeed/").status == 200
    with servers.static(tmp_path, "--upstream", f"http://{served.upstream}/simple") as empty:
        assert ask(empty.url, "/simple/deepspeed/").status == 302
        for name in ("ds-prebuilt-ops", "DS_Prebuilt.Ops", BINARY, "ds--prebuilt-ops", "opfactory"):
            assert ask(empty.url, f"/simple/{name}/").status == 404


@pytest.mark.slow
@pytest.mark.parametrize(("installer", "language"), [("pip", "ini"), ("uv", "toml")])
def test_the_documented_settings_keep_a_public_namesake_out(
    installer, language, folder, binary, publish, make_environment, tmp_path
):
    wheel = binary("2.13.0", "13.0")
    publish(folder, wheel)
    (tmp_path / "public/packages").mkdir(parents=True)
    standins.torch(tmp_path / "public/packages", "2.13.0", "13.0")
    standins.package(tmp_path / "public/packages", LOADER, "99", {})
    open_static(str(tmp_path / "public")).refresh()

    page = (tools.REPOSITORY / "docs/operate/publishing.md").read_text()
    text = re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]
    settings, environment = tmp_path / f"settings.{language}", make_environment(installer)
    for name in ("PIP_INDEX_URL", "UV_INDEX_URL", "UV_NO_CONFIG"):
        del environment.variables[name]
    environment.variables[f"{installer.upper()}_CONFIG_FILE"] = settings
    with (
        servers.static(tmp_path / "public") as public,
        servers.static(folder.root, "--upstream", public.url) as ours,
    ):
        settings.write_text(text.replace("https://ops.example.com/simple", ours.url))
        environment.pip("install", LOADER)
    versions = environment.versions()
    assert (versions["torch"], versions[BINARY]) == ("2.13.0", version_of(wheel))


def test_without_an_upstream_other_names_are_missing(tmp_path):
    with servers.static(tmp_path) as alone:
        assert ask(alone.url, "/simple/torch/").status == 404


def test_an_upstream_with_a_password_is_refused(served, command):
    upstream = f"http://team:s3cret@{served.upstream}/simple"
    refusal = command("serve", served.folder.root, "--upstream", upstream, status=2)
    assert "no login" in refusal.stderr
    assert "s3cret" not in refusal.text


def test_a_token_in_the_upstreams_path_reaches_no_client(make_environment, tmp_path):
    (packages := tmp_path / "vendor/s3cret/packages").mkdir(parents=True)
    standins.package(packages, "private", "1", {})
    open_static(str(packages.parent)).refresh()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "vendor")
    with (
        servers.in_thread(handler) as host,
        servers.static(tmp_path / "ours", "--upstream", f"http://{host}/s3cret/simple") as ours,
    ):
        page = ask(ours.url, "/simple/private/")
        environment = make_environment()
        said = environment.pip("install", "-vv", "-i", ours.url, "private").text
    assert (page.status, environment.versions()) == (200, {"private": "1"})
    assert "s3cret" not in f"{page.body}{page.headers}{said}"


def test_a_port_in_use_is_explained(served, command):
    refusal = command("serve", served.folder.root, "--port", urlsplit(served.url).port, status=1)
    assert "Change --host or --port" in refusal.stderr


def test_answers_are_not_held_back_for_an_acknowledgement():
    listener = server.listen("127.0.0.1", 0)
    with listener, socket.create_connection(listener.getsockname()), listener.accept()[0] as peer:
        assert peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_pages_have_an_etag_are_compressed_and_requests_are_logged(served):
    plain = ask(served.url, "/")
    packed = ask(served.url, "/", **{"Accept-Encoding": "gzip"})
    assert gzip.decompress(packed.body) == plain.body
    assert ask(served.url, "/", **{"If-None-Match": plain.headers["ETag"]}).status == 304
    assert ask(served.url, "/", **{"If-None-Match": '"other"'}).status == 200
    assert '"GET / HTTP/1.1" 304' in served.log.read_text()


@pytest.mark.parametrize("is_plain", [False, True], ids=["json", "html"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_release_on_the_index_hides_no_other(
    installer, is_plain, folder, binary, publish, make_environment, tmp_path
):
    publish(folder, binary())
    (public := tmp_path / "public/packages").mkdir(parents=True)
    # An earlier release put packaging on every index.
    for place, version in ((public, "24.0"), (folder.root / "packages", "26.0")):
        standins.package(place, "packaging", version, {})
    standins.deepspeed(public, "0.20.3")
    for root in (public.parent, folder.root):
        open_static(str(root)).refresh()
    with contextlib.ExitStack() as running:
        if is_plain:
            handler = partial(SimpleHTTPRequestHandler, directory=public.parent)
            upstream = f"http://{running.enter_context(servers.in_thread(handler))}/simple"
        else:
            upstream = running.enter_context(servers.static(public.parent)).url
        ours = running.enter_context(servers.static(folder.root, "--upstream", upstream))
        environment = make_environment(installer)
        environment.pip("install", "--no-deps", "-i", ours.url, "deepspeed", "packaging<25")
        links = anchors(servers.request(f"{ours.url}/deepspeed/"))
    assert environment.versions() == {"deepspeed": "0.20.3", "packaging": "24.0"}
    assert ["#sha256=" in link["href"] for link in links] == [True, True]


@pytest.mark.parametrize(
    ("installer", "flag"), [("pip", "--uploaded-prior-to"), ("uv", "--exclude-newer")]
)
def test_installers_can_choose_by_upload_time(served, make_environment, installer, flag):
    command = ["install", "--no-deps", "-i", served.url, BINARY, flag]
    environment = make_environment(installer)
    environment.pip(*command, "2001-01-01T00:00:00Z", status=1)
    environment.pip(*command, "2999-01-01T00:00:00Z")
    assert BINARY in environment.versions()
