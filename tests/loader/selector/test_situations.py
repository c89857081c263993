"""Each situation in docs/internals/selector.md, with real installers and real index servers."""

import hashlib
import json
import re

import pytest

from opfactory.ds_prebuilt_ops.resolver.simple import Client
from opfactory.index import open_static
from opfactory.provision import conda
from support import standins
from support.environments import INSTALLERS
from support.standins import target

BINARY = "ds-prebuilt-ops-bin"
USUAL = {("devpi", "pip"), ("pypiserver", "uv"), ("s3", "uv")}


@pytest.fixture(
    params=[
        pytest.param(
            (kind, installer),
            id=f"{kind}-{installer}",
            marks=[pytest.mark.xdist_group(kind)]
            + ([] if kind == "static" or (kind, installer) in USUAL else [pytest.mark.slow]),
        )
        for kind in ("static", "devpi", "pypiserver", "s3")
        for installer in INSTALLERS
    ]
)
def pairing(request):
    return request.param


@pytest.fixture
def team(pairing, teams):
    return teams(pairing[0])


@pytest.fixture
def new(pairing, make_environment):
    return lambda **options: make_environment(pairing[1], **options)


def version(torch, flavour="cu.130", deepspeed="0.20.2", revision=1):
    return f"1+ds.{deepspeed}.torch.{torch}.{flavour}.{revision}"


def stack_of(environment):
    found = environment.versions()
    return found.get("torch"), found.get("deepspeed"), found.get(BINARY)


def test_the_match_is_installed_though_newer_packages_exist(team, new):
    environment = new().put(*team.stack("2.13.0", "0.19.6"))
    environment.pip("install", "-U", *team.flags, "ds-prebuilt-ops")
    assert stack_of(environment) == ("2.13.0", "0.19.6", version("2.13.0", deepspeed="0.19.6"))
    environment.pip("check")


def test_environments_that_share_a_cache_each_get_their_own(team, new):
    for torch, expected in {
        "2.12.0": version("2.12.0"),
        "2.14.0": version("2.14.0"),
        "2.13.0+cpu": version("2.13.0", "cpu"),
        "2.13.0+cu126": version("2.13.0", "cu.126"),
        "2.13.0+cu130": version("2.13.0"),
        "2.13.0": version("2.13.0"),
    }.items():
        environment = new().put(*team.stack(torch))
        # pip caches what it builds only from an index that it trusts.
        environment.pip("install", *team.flags, "--trusted-host=127.0.0.1", "ds-prebuilt-ops")
        assert stack_of(environment) == (torch, "0.20.2", expected)


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        (
            ["torch==2.13.0+cpu", "deepspeed==0.20.2"],
            ("2.13.0+cpu", "0.20.2", version("2.13.0", "cpu")),
        ),
        (["torch==2.12.0", "deepspeed==0.20.2"], ("2.12.0", "0.20.2", version("2.12.0"))),
        ([], ("2.14.0", "0.20.2", version("2.14.0"))),
    ],
    ids=["cpu", "pypi", "newest"],
)
def test_an_empty_environment(team, new, named, expected):
    environment = new()
    environment.pip("install", *team.flags, *named, "ds-prebuilt-ops")
    assert stack_of(environment) == expected


def test_an_empty_environment_stays_empty_when_the_named_stack_has_no_wheel(team, new):
    environment = new()
    refusal = environment.pip("install", *team.flags, "torch==2.14.1", "ds-prebuilt-ops", status=1)
    assert "No prebuilt wheel" in refusal.text
    assert environment.versions() == {}


def test_torch_is_kept_when_deepspeed_comes_with_us(team, new):
    environment = new().put(team.stack("2.13.0+cu126")[0])
    environment.pip("install", "-U", *team.flags, "deepspeed==0.20.2", "ds-prebuilt-ops")
    assert stack_of(environment) == ("2.13.0+cu126", "0.20.2", version("2.13.0", "cu.126"))


def test_conda_user_site_and_system_site_packages(team, new, job, pairing, tmp_path):
    prefix = conda.install(
        job, f"test {tmp_path.name} {'-'.join(pairing)}", [f"python {standins.PYTHON}.*"]
    ).path
    base = new(prefix=prefix).put(*team.stack("2.12.0"))
    try:
        layered = new(base=base.python, flags=["--system-site-packages"])
        layered.pip("install", *team.flags, "ds-prebuilt-ops")
        assert stack_of(layered) == (None, None, version("2.12.0"))

        if base.installer != "uv":  # uv has no --user.
            user = {"PYTHONUSERBASE": tmp_path / "user"}
            base.pip("install", "--user", *team.flags, "ds-prebuilt-ops", env=user)
            site = next(tmp_path.glob("user/lib/*/site-packages"))
            assert base.versions(site)[BINARY] == version("2.12.0")
            base.put(*team.stack("2.14.0")).cli("install", "-i", team.served.url, env=user)
            assert base.versions(site)[BINARY] == version("2.14.0")
            assert BINARY not in base.versions()

        base.put(*team.stack("2.13.0+cpu")).pip("install", *team.flags, "ds-prebuilt-ops")
        assert stack_of(base) == ("2.13.0+cpu", "0.20.2", version("2.13.0", "cpu"))
    finally:
        (prefix / ".complete").unlink()  # So that a kept cache does not hand it out again.


def test_a_changed_stack_is_never_changed_back(team, new):
    environment = new()
    # From an empty environment, the one case in which the solver is given a torch pin.
    environment.pip("install", *team.flags, "torch==2.12.0", "ds-prebuilt-ops")
    for torch, deepspeed in (("2.14.0", "0.20.2"), ("2.13.0", "0.19.6")):
        environment.put(*team.stack(torch, deepspeed))
        for flags in ([], ["-U"]):
            environment.pip("install", *flags, *team.flags, "ds-prebuilt-ops")
            assert stack_of(environment)[:2] == (torch, deepspeed)
        result = json.loads(environment.cli("install", "--json", "-i", team.served.url).stdout)
        assert result["installer"] == environment.installer.removeprefix("old-")
        assert stack_of(environment) == (torch, deepspeed, version(torch, deepspeed=deepspeed))
    environment.pip("check")


def test_revisions(team, new, pairing, tmp_path):
    # A DeepSpeed of its own, older than the rest, so that other tests' choices stay the same.
    deepspeed = f"0.1.{INSTALLERS.index(pairing[1])}"
    cell = target("2.12.0", "13.0", deepspeed)
    environment = new().put(team.stack("2.12.0")[0], standins.deepspeed(team.wheels, deepspeed))

    def revision_after(*flags):
        environment.cli("install", "-i", team.served.url, *flags)
        return int(environment.versions()[BINARY][-1])

    team.publish(cell)
    environment.pip("install", *team.flags, "ds-prebuilt-ops")
    second = team.publish(cell, 2, [standins.op("cpu_adam"), standins.op("cpu_lion")])
    assert revision_after() == 2
    assert revision_after("--revision", "1") == 1
    environment.pip("install", "-U", *team.flags, "ds-prebuilt-ops")
    assert environment.versions()[BINARY].endswith(".2")

    if pairing[0] in ("static", "s3"):
        open_static(team.served.destination).set_yanked([second.name], "bad")
        assert revision_after() == 1
        fresh = new().put(team.stack("2.12.0")[0], standins.deepspeed(tmp_path, deepspeed))
        fresh.pip("install", *team.flags, "ds-prebuilt-ops")
        assert fresh.versions()[BINARY].endswith(".1")
        assert revision_after("--revision", "2") == 2


@pytest.mark.parametrize(
    ("torch", "options", "expected"),
    [
        ("2.14.1", {"cuda": "13.0"}, ["torch is 2.14.1 here, but 2.14.0", "opfactory install"]),
        (
            "2.13.0+rocm7.0",
            {"hip": "7.0.1"},
            ["flavour is rocm 7.0.1 here", "only for torch's CPU and CUDA"],
        ),
        ("2.15.0.dev20261201+cpu", {}, ["torch is 2.15.0.dev20261201 here", "opfactory install"]),
        (
            "2.13.0+cpu",
            {"commit": "feed" * 10},
            ["commit is feedfeedfeed here", "opfactory install"],
        ),
        ("2.13.0+cpu", {"commit": "Unknown"}, ["commit is Unknown here", "opfactory install"]),
    ],
    ids=["near-miss", "rocm", "nightly", "vendor", "conda"],
)
def test_when_nothing_fits_nothing_changes(team, new, tmp_path, torch, options, expected):
    environment = new().put(standins.torch(tmp_path, torch, **options), team.stack("2.12.0")[1])
    before = environment.versions()
    refusals = [environment.pip("install", "-U", *team.flags, "ds-prebuilt-ops", status=1)]
    assert environment.versions() == before
    before = environment.put_loader().versions()
    refusals.append(environment.cli("install", "-i", team.served.url, status=1))
    assert environment.versions() == before
    for refusal in refusals:
        for text in ["The nearest wheels", *expected]:
            assert text in re.sub(r"\s+", " ", refusal.text)
        assert "build --matrix" not in refusal.text  # That is not for this user to run.


def test_the_exact_pin_needs_no_sdist(team, new, tmp_path):
    stack, expected = team.stack("2.13.0+cpu"), ("2.13.0+cpu", "0.20.2", version("2.13.0", "cpu"))
    described = ["--torch", "2.13.0+cpu", "--deepspeed", "0.20.2", "-i", team.served.url]
    pins = json.loads(new().put_loader().cli("resolve", "--json", *described).stdout)["pins"]

    binaries_only = new().put(*stack)
    binaries_only.pip("install", "--only-binary", ":all:", *team.flags, *pins)
    assert stack_of(binaries_only) == expected

    frozen = tmp_path / "frozen.txt"
    frozen.write_text(binaries_only.pip("freeze").stdout)
    replayed = new()
    replayed.pip("install", *team.flags, "-r", frozen)
    assert replayed.versions() == binaries_only.versions()

    wheelhouse, locked, client = tmp_path / "wheelhouse", tmp_path / "locked.txt", Client()
    wheelhouse.mkdir()
    with locked.open("w") as file:
        for pin in pins:
            name, _, number = pin.partition("==")
            link = next(
                link
                for link in client.project(team.served.url, name)
                if f"-{number}-" in link.filename
            )
            data = client.read(link.url)
            (wheelhouse / link.filename).write_bytes(data)
            print(f"{pin} --hash=sha256:{hashlib.sha256(data).hexdigest()}", file=file)
    for source in (["--index-url", team.served.url], ["--no-index", "--find-links", wheelhouse]):
        environment = new().put(*stack)
        environment.pip("install", "--require-hashes", *source, "-r", locked)
        assert stack_of(environment) == expected
