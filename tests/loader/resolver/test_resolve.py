"""``resolve`` and ``install``: their output, and how they use the installers' settings."""

import base64
import json
import ssl
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import keyring
import pytest

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel
from opfactory.index import open_static
from support import servers, standins, tools
from support.standins import target

PASSWORD = "s3/cr@t"
LOGIN = "me:s3%2Fcr%40t"
CHOICE = "1+ds.0.20.2.torch.2.13.0.cpu.2"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root, wheels = tmp_path_factory.mktemp("index"), tmp_path_factory.mktemp("wheels")
    made = [standins.binary(wheels, target(), revision) for revision in (1, 2, 3)]
    made.append(standins.binary(wheels, target("2.9.1", "12.8", python="3.9", arch="aarch64")))
    opened = open_static(str(root))
    for wheel in made:
        opened.add(wheel.name, wheel.read_bytes(), standins.VERIFIED)
    loader = write_loader_wheel(wheels, loader_version)
    opened.add(loader.name, loader.read_bytes())
    opened.set_yanked([made[2].name], "slow")
    return root


@pytest.fixture
def new(make_environment, upstream):
    stack = [
        upstream / f"{name}-py3-none-any.whl" for name in ("torch-2.13.0+cpu", "deepspeed-0.20.2")
    ]

    def make(installer="pip"):
        environment = make_environment(installer).put_loader().put(*stack)
        for name in ("PIP_CONFIG_FILE", "UV_NO_CONFIG", "PIP_INDEX_URL", "UV_INDEX_URL"):
            del environment.variables[name]
        return environment

    return make


class Handler(SimpleHTTPRequestHandler):
    """Any web server, with a password."""

    def do_GET(self):
        if (
            self.headers["Authorization"]
            == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        ):
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(index):
    with servers.in_thread(partial(Handler, directory=index)) as address:
        yield address


def test_resolve_says_why_each_other_wheel_lost(new, index):
    output = new().cli("resolve", "-i", (index / "simple").as_uri()).stdout
    assert f"Exact pin: ds-prebuilt-ops=={loader_version} ds-prebuilt-ops-bin=={CHOICE}\n" in output
    yanked, older, other = output.partition("Not chosen:\n")[2].splitlines()
    assert yanked.endswith("yanked (slow)")
    assert older.endswith("it fits, but the choice is newer")
    assert "torch is 2.13.0 here, but 2.9.1 in the wheel" in other


def test_resolve_for_an_environment_described_by_flags(new, index):
    environment = new()
    flags = ["resolve", "--json", "-i", index / "simple", "--python", "cp39", "--arch", "ARM64"]
    for torch in (["--torch", "2.9.1+cu128"], ["--torch", "2.9.1", "--cuda", "12.8"]):
        assert json.loads(environment.cli(*flags, *torch).stdout)["version"].endswith(
            "2.9.1.cu.128.1"
        )
    old = environment.cli(*flags, *torch, "--glibc", "2.17", status=1)
    assert "glibc is 2.17 here" in json.loads(old.stdout)["error"]
    assert "Add --cuda" in environment.cli(*flags, "--torch", "2.9.1", status=2).stderr
    assert "like 3.12" in environment.cli("resolve", "--python", "three", status=2).stderr


def test_a_missing_revision_or_index_or_torch_is_explained(new, index, make_environment):
    environment = new()
    missing = environment.cli("install", "-i", index / "simple", "--revision", "7", status=1)
    assert f"{CHOICE}: revision 7 was asked for" in missing.stderr
    assert (
        "No index is set"
        in make_environment("uv")
        .put_loader()
        .cli("resolve", env={"UV_INDEX_URL": ""}, status=1)
        .stderr
    )
    assert (
        "torch is not installed" in make_environment().put_loader().cli("install", status=1).stderr
    )


@pytest.mark.parametrize(
    ("installer", "files", "variables"),
    [
        ("pip", {}, {"PIP_INDEX_URL": "{secret}"}),
        ("pip", {".config/pip/pip.conf": "[global]\nindex-url = {secret}\n"}, {}),
        (
            "pip",
            {".netrc": f"machine 127.0.0.1 login me password {PASSWORD}\n"},
            {"PIP_INDEX_URL": "{url}"},
        ),
        ("uv", {}, {"UV_DEFAULT_INDEX": "{secret}"}),
        (
            "uv",
            {".config/uv/uv.toml": '[[index]]\nname = "our-ops"\nurl = "{url}"\ndefault = true\n'},
            {"UV_INDEX_OUR_OPS_USERNAME": "me", "UV_INDEX_OUR_OPS_PASSWORD": PASSWORD},
        ),
    ],
    ids=["pip-variable", "pip-conf", "netrc", "uv-variable", "uv-toml"],
)
def test_the_installers_settings_and_credentials_are_used(
    new, host, tmp_path, installer, files, variables
):
    urls = {"url": f"http://{host}/simple", "secret": f"http://{LOGIN}@{host}/simple"}
    for name, text in files.items():
        (tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "home" / name).write_text(text.format(**urls))
    environment = new(installer)
    result = environment.cli(
        "install", env={key: value.format(**urls) for key, value in variables.items()}
    )
    assert environment.versions()["ds-prebuilt-ops-bin"] == CHOICE
    assert "s3" not in result.text.replace(str(tmp_path), "")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_file_that_was_resolved_is_installed_and_no_namesake(new, index, tmp_path, installer):
    namesake = standins.binary(tmp_path, target(), 2, [standins.op("another")])
    other = open_static(str(tmp_path / "other"))
    other.add(namesake.name, namesake.read_bytes(), standins.VERIFIED)
    other.refresh()
    places = {"EXTRA_INDEX_URL": (tmp_path / "other/simple").as_uri(), "FIND_LINKS": tmp_path}
    variables = {f"{installer.upper()}_{name}": place for name, place in places.items()}
    environment = new(installer)
    environment.cli("install", "--index-url", (index / "simple").as_uri(), env=variables)
    assert [path.name for path in environment.site.glob("*_bin/baseline/*")] == ["cpu_adam.so"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://me:hunter2@{host}/simple", "answered 401"),
        ("http://hunter2@{host}/simple", "answered 401"),
        ("http://me:hunter2@127.0.0.1:{closed}/simple", "Cannot reach"),
        ("http://{host}/simple?token=hunter2", "answered 401"),
        ("me:hunter2@{host}/simple", "{host}"),
        ("http://me:hunter2/x@127.0.0.1:{closed}/simple", "Percent-encode"),
    ],
)
def test_a_failure_never_shows_the_password(new, host, url, expected):
    url = url.format(host=host, closed=servers.free_port())
    result = new().cli("resolve", "--json", "-i", url, status=1)
    assert expected.format(host=host) in result.stderr
    assert "hunter2" not in result.text


def redirect_to(host):
    class Redirect(Handler):
        def do_GET(self):
            self.send_response(302)
            self.send_header("Location", f"http://{host}{self.path}")
            self.end_headers()

    return Redirect


def test_credentials_do_not_follow_a_redirect_to_another_server(new, host):
    with servers.in_thread(redirect_to(host)) as front:
        result = new().cli("resolve", "-i", f"http://{LOGIN}@{front}/simple", status=1)
    assert f"http://{host}/simple/ds-prebuilt-ops-bin/ answered 401" in result.stderr


@pytest.fixture
def certified(tmp_path):
    """A server's TLS context, and the certificate that a client has to trust."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    files = ["-keyout", key, "-out", certificate]
    tools.run(tools.need("openssl"), *request, "-addext", "subjectAltName=IP:127.0.0.1", *files)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


def test_the_installers_certificate_is_trusted_and_no_other(new, index, certified):
    tls, certificate = certified
    environment = new()
    with servers.in_thread(partial(Handler, directory=index), tls) as host:
        command = ["resolve", "-i", f"https://{LOGIN}@{host}/simple"]
        assert "CERTIFICATE_VERIFY_FAILED" in environment.cli(*command, status=1).stderr
        assert CHOICE in environment.cli(*command, env={"PIP_CERT": certificate}).stdout


def test_no_login_is_sent_after_a_redirect_from_https_to_http(new, host, certified, tmp_path):
    environment, (tls, certificate) = new(), certified
    (tmp_path / "home/.netrc").write_text(f"machine 127.0.0.1 login me password {PASSWORD}\n")
    with servers.in_thread(redirect_to(host), tls) as front:
        command = ["resolve", "-i", f"https://{front}/simple"]
        result = environment.cli(*command, env={"PIP_CERT": certificate}, status=1)
    assert "where a login would travel in the clear" in result.stderr


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_extra_index_that_refuses_or_is_down_is_passed_over(new, index, installer):
    class Forbidden(Handler):
        def do_GET(self):
            self.send_error(403)

    with servers.in_thread(Forbidden) as refusing:
        extra = f"http://{refusing}/whl http://127.0.0.1:{servers.free_port()}/simple"
        prefix = installer.upper()
        variables = {f"{prefix}_INDEX_URL": index / "simple", f"{prefix}_EXTRA_INDEX_URL": extra}
        result = new(installer).cli("resolve", env=variables)
    assert CHOICE in result.stdout
    assert result.stderr.count("warning: passed over an index") == 2


def test_uvs_explicit_index_is_asked_only_for_what_is_assigned_to_it(new, index):
    environment = new("uv")
    settings = f'[[tool.uv.index]]\nname = "a"\nurl = "{index}/simple"\nexplicit = true\n'
    (environment.prefix / "pyproject.toml").write_text(settings)
    assert "No index is set" in environment.cli("resolve", status=1).stderr
    settings += '[tool.uv.sources]\nds-prebuilt-ops = { index = "a" }\n'
    (environment.prefix / "pyproject.toml").write_text(settings)
    assert CHOICE in environment.cli("resolve").stdout


def test_a_keyring_backend_supplies_the_user_name_too(new, host, tmp_path):
    environment = new()
    (environment.site / "keyring.pth").write_text(str(Path(keyring.__file__).parents[1]))
    (environment.site / "vault.py").write_text(
        "from keyring import backend, credentials\n"
        "class Vault(backend.KeyringBackend):\n"
        "    priority, get_password, set_password = 9, lambda *_: None, None\n"
        "    def get_credential(self, service, user):\n"
        f"        return credentials.SimpleCredential('me', {PASSWORD!r})\n"
    )
    variables = {"PIP_INDEX_URL": f"http://{host}/simple", "PYTHON_KEYRING_BACKEND": "vault.Vault"}
    environment.cli("install", env=variables)
    assert environment.versions()["ds-prebuilt-ops-bin"] == CHOICE


def test_no_pin_is_printed_for_a_loader_that_the_index_lacks(new, tmp_path):
    standins.binary(tmp_path, target(), loader="0.1.0")
    result = new().cli("resolve", "--json", env={"PIP_FIND_LINKS": tmp_path, "PIP_NO_INDEX": "1"})
    assert json.loads(result.stdout)["pins"][0] == "ds-prebuilt-ops>=0.1.0"


@pytest.mark.parametrize(
    ("revision", "status", "expected"),
    [(1, 0, "it has revision 2"), (2, 0, "its newest revision"), (3, 1, "was yanked: slow")],
)
def test_doctor_asks_the_index_only_when_told_to(
    new, host, tmp_path, cpu_probe, revision, status, expected
):
    environment = new().put(standins.binary(tmp_path, target(), revision, probe=cpu_probe))
    variables = {"PIP_INDEX_URL": f"http://{LOGIN}@{host}/simple"}
    assert expected in environment.cli("doctor", "--online", env=variables, status=status).stdout
    strace = [tools.need("strace"), "-f", "-e", "trace=connect"]
    offline = environment.run(
        *strace, environment.python, "-m", "ds_prebuilt_ops", "doctor", env=variables
    )
    assert "AF_INET" not in offline.stderr
