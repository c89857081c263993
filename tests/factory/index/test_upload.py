"""Publishing through twine, to real index servers."""

import base64
import contextlib
from urllib.parse import quote, urlsplit

import pytest

from factory.index.visitor import BINARY, LOADER, Site, fetch
from opfactory.ds_prebuilt_ops.resolver.simple import Client
from opfactory.index import open_index
from support import servers, standins

PASSWORD = "s3cret"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    sites = {}

    def start(kind):
        if kind not in sites:
            served = stack.enter_context(getattr(servers, kind)(tmp_path_factory.mktemp(kind)))
            sites[kind] = Site(served.destination, served.url)
        return sites[kind]

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Return a function that reads all that commands have logged."""
    monkeypatch.setenv("OPFACTORY_CACHE", str(tmp_path / "cache"))
    return lambda: "".join(path.read_text() for path in tmp_path.glob("cache/logs/*"))


def on(kind):
    return pytest.param(kind, marks=pytest.mark.xdist_group(f"upload-{kind}"))


@pytest.mark.parametrize("kind", [on("devpi"), on("pypiserver")])
def test_an_index_server_s_life(kind, started, job, binary, command, logs, tmp_path, monkeypatch):
    """One story, as each upload takes a second."""
    site = started(kind)
    first, second = binary("2.12.0"), binary("2.13.0")
    theirs = standins.deepspeed(tmp_path, "0.20.2", b"// patched\n")
    open_index(job, site.destination).add(theirs.name, theirs.read_bytes())

    result = command("publish", first, "--to", site.destination)
    assert result.stdout == f"published: {first.name}\n"
    assert fetch(site.links()[first.name]["url"]) == first.read_bytes()
    assert fetch(site.links("deepspeed")[theirs.name]["url"]) == theirs.read_bytes()
    assert any(name.endswith(".whl") for name in site.links(LOADER))
    assert "twine" in logs()
    assert not any(word in result.text + logs() for word in (PASSWORD, "anything"))

    read, urls = Client.read, []
    monkeypatch.setattr(Client, "read", lambda client, url: urls.append(url) or read(client, url))
    command("publish", second, "--to", site.destination)
    assert site.offered() == {("2.12.0", 1), ("2.13.0", 1)}
    assert {"2.13.0" in url for url in urls if ".whl" in url} == {True}

    original = first.read_bytes()
    again = command("publish", first, "--to", site.destination)
    assert again.stdout == f"already there: {first.name}\n"
    assert "twine" not in logs()
    refusal = command("publish", binary("2.12.0", probe=b"x"), "--to", site.destination, status=1)
    assert "Raise `revision`" in refusal.stderr
    assert fetch(site.links()[first.name]["url"]) == original

    refusal = command("yank", first.name, "--index", site.destination, status=2)
    assert "opfactory reindex URL" in refusal.stderr
    remove(kind, site, first)
    result = command("reindex", site.destination)
    assert site.offered() == {("2.13.0", 1)}
    assert not any(word in refusal.text + result.text for word in (PASSWORD, "anything"))


def remove(kind, site, wheel):
    """Do what ``devpi remove --force`` or pypiserver's owner would."""
    if kind == "devpi":
        login = base64.b64encode(
            urlsplit(site.destination).netloc.partition("@")[0].encode()
        ).decode()
        url = site.links()[wheel.name]["url"]
        servers.request(f"{url}?force", "DELETE", Authorization=f"Basic {login}")
    else:
        fields = {":action": "remove_pkg", "name": BINARY, "version": wheel.name.split("-")[1]}
        body = "&".join(f"{key}={quote(value)}" for key, value in fields.items())
        servers.request(site.url.removesuffix("simple"), "POST", body.encode())


@pytest.mark.parametrize("kind", [on("devpi")])
def test_a_wrong_password_is_reported_but_not_shown(kind, started, binary, command, logs):
    destination = started(kind).destination.replace(PASSWORD, "wr0ng%2Fword")
    refusal = command("publish", binary("2.14.0"), "--to", destination, "--debug", status=1)
    assert "401" in refusal.stderr
    assert "wr0ng" not in refusal.text + logs()


def test_an_unreachable_server_is_reported_without_the_password(binary, command, logs):
    destination = f"http://team:{PASSWORD}@127.0.0.1:{servers.free_port()}/"
    refusal = command("publish", binary(), "--to", destination, "--debug", status=1)
    assert "Cannot reach http://127.0.0.1" in refusal.stderr
    assert PASSWORD not in refusal.text + logs()


@pytest.mark.parametrize(
    "destination",
    [
        *(f"http://127.0.0.1:{PASSWORD}{mark}x@127.0.0.1:1/" for mark in "/#? ["),
        f"s3://key:{PASSWORD}/x@bucket/ops",
    ],
)
def test_a_password_that_breaks_the_url_is_not_shown(destination, bucket, binary, command, logs):
    for arguments in (["publish", binary(), "--to"], ["reindex"], ["yank", "a.whl", "--index"]):
        refusal = command(*arguments, destination, status=2)
        assert "TWINE_PASSWORD" in refusal.stderr or "AWS_SECRET_ACCESS_KEY" in refusal.stderr
        assert PASSWORD not in refusal.text + logs()


@pytest.mark.parametrize(
    ("upload", "simple"),
    [
        ("/team/_packaging/feed/pypi/upload/", "/team/_packaging/feed/pypi/simple"),
        ("/pypi/repository/", "/pypi/repository/simple"),
    ],
    ids=["Azure Artifacts", "CodeArtifact"],
)
def test_an_index_with_no_root_page_is_known_by_its_url(job, upload, simple):
    host = f"http://127.0.0.1:{servers.free_port()}"
    assert open_index(job, host + upload)._simple_url == host + simple
