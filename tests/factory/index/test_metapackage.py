"""What an index says of its portable wheels: to installers, and in ``status``."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from factory.index.visitor import LOADER, Site, fetch
from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec import requires
from opfactory.ds_prebuilt_ops.spec.names import numbers
from opfactory.ds_prebuilt_ops.spec.wheelfile import read_wheel
from opfactory.index import open_static
from support import servers, standins
from support.standins import PORTABLE_TARGET

RELEASES = st.tuples(st.integers(0, 1), st.integers(0, 9), st.integers(0, 9)).map(
    lambda parts: ".".join(map(str, parts))
)


@pytest.fixture
def portable(wheels):
    return lambda revision, **options: standins.binary(wheels, PORTABLE_TARGET, revision, **options)


def newest_requirements(site, tmp_path):
    links = site.links(LOADER)
    name = max((name for name in links if ".post" in name and name.endswith(".whl")), key=numbers)
    (tmp_path / name).write_bytes(fetch(links[name]["url"]))
    files = read_wheel(tmp_path / name)
    return next(data.decode() for path, data in files.items() if path.endswith("/METADATA"))


@given(st.sets(RELEASES, max_size=30), st.sets(RELEASES, max_size=30))
def test_the_extra_admits_the_served_releases_and_no_other(served, others):
    specifier = Requirement(requires.deepspeed(served)).specifier
    assert set(specifier.filter(served | others)) == served


def test_the_extra_refuses_the_next_backport_of_each_series():
    releases = ["0.12.4", "0.16.9", "0.19.9", "0.19.10", "0.20.3"]
    specifier = Requirement(requires.deepspeed(releases)).specifier
    later = ["0.12.5", "0.16.10", "0.19.11", "0.20.4", "0.20.4rc1", "0.21.0"]
    assert list(specifier.filter([*releases, *later])) == releases


@pytest.mark.parametrize(
    ("system", "machine", "count"),
    [
        ("linux", "x86_64", 1),
        ("linux", "aarch64", 1),
        ("linux", "ppc64le", 0),
        ("darwin", "x86_64", 0),
        ("darwin", "arm64", 0),
        ("win32", "AMD64", 0),
    ],
)
@pytest.mark.parametrize("machines", [["x86_64"], ["aarch64"], ["x86_64", "aarch64"]])
def test_ops_are_required_wherever_a_job_would_stop_without(machines, system, machine, count):
    offers = [requires.PortableOffer(one, n, [f"0.{n}.0"]) for n, one in enumerate(machines, 1)]
    here = {"sys_platform": system, "platform_machine": machine, "extra": "deepspeed"}
    lines = map(Requirement, requires.of_metapackage(offers))
    names = [line.name for line in lines if line.marker.evaluate(here)]
    assert (names.count("ds-prebuilt-ops-portable"), names.count("deepspeed")) == (count, 1)


def test_one_is_made_for_each_change_and_a_missing_one_is_noticed(
    site, portable, publish, command, tmp_path
):
    publish(site, first := portable(1))
    before = site.links(LOADER).keys()
    publish(site, first)
    command("reindex", site.destination)
    assert site.links(LOADER).keys() == before

    index, second = open_static(site.destination), portable(2)
    index.add(second.name, second.read_bytes(), standins.VERIFIED)
    index._gather(())  # Its publisher dies here.
    said = command("status", site.destination, "--check", status=1).stdout
    assert "the bare name does not bring the newest" in said
    command("reindex", site.destination)
    command("status", site.destination, "--check")
    assert "ds-prebuilt-ops-portable>=2,<3" in newest_requirements(site, tmp_path)


def test_no_selector_is_made_while_a_publisher_has_yet_to_add_the_loader(folder, portable, publish):
    """One would stay for good, and uv cannot lock the bare name through it."""
    index, wheel = open_static(folder.destination), portable(1)
    index.add(wheel.name, wheel.read_bytes(), standins.VERIFIED, yanked="wrong")
    index.refresh()
    publish(folder, wheel)
    posts = [name.partition(".post")[2] for name in folder.links(LOADER) if ".post" in name]
    assert posts == ["0.tar.gz", "1-py3-none-any.whl"]


def test_on_a_server_it_follows_uploads_and_removals(portable, command, tmp_path):
    """On pypiserver, which needs no records."""
    (packages := tmp_path / "server").mkdir()
    with servers.pypiserver(packages) as served:
        site = Site(served.destination, served.url)
        command("publish", portable(1), second := portable(2), "--to", site.destination)
        assert "portable>=2,<3" in newest_requirements(site, tmp_path)
        (packages / second.name).unlink()
        command("reindex", site.destination)
        assert "portable>=1,<2" in newest_requirements(site, tmp_path)
        assert site.offered() == set()


def test_an_older_factory_keeps_the_indexs_newer_loader(
    folder, portable, publish, monkeypatch, tmp_path
):
    with monkeypatch.context() as patch:
        for module in ("selector", "companions"):
            patch.setattr(f"opfactory.index.{module}.loader_version", "9.0.0")
        publish(folder, portable(1))
    publish(folder, portable(2))
    metadata = newest_requirements(folder, tmp_path)
    assert ("Version: 9.0.0.post3" in metadata, "portable>=2,<3" in metadata) == (True, True)
    assert not [name for name in folder.links(LOADER) if f"{loader_version}.post" in name]


@pytest.mark.parametrize("url", ["example.com", "https://me:s3cret@example.com", "https://a\nB: c"])
def test_a_homepage_that_is_no_plain_url_is_refused(folder, portable, command, monkeypatch, url):
    wheel = portable(1)
    monkeypatch.setenv("OPFACTORY_HOMEPAGE", url)
    refusal = command("publish", wheel, "--to", folder.root, status=1).stderr
    assert "OPFACTORY_HOMEPAGE is not a plain URL" in refusal
    assert "s3cret" not in refusal


def test_status_names_what_the_newest_wheel_lacks(folder, portable, publish, command):
    cause = "error: no member named 'dim'\n\x1b[2Jin lion.cpp"
    failed = {release: {"cpu_lion": cause} for release in ("0.20.3", "0.20.2")}
    publish(folder, wheel := portable(1, failed=failed, unknown={"0.20.3": ["warp_drive"]}))
    arch = PORTABLE_TARGET.arch
    shown = command("status", folder.root).stdout
    assert f"  portable, for 3 releases of DeepSpeed from 0.19.6 to 0.20.3, {arch}:" in shown
    assert shown.endswith(
        "left out: 1\n"
        f"  cpu_lion, of DeepSpeed 0.20.2, 0.20.3, {arch}: revision 1\n"
        "    cause: error: no member named 'dim'\n"
        "    \\x1b[2Jin lion.cpp\n"
        "unknown builders: 1\n"
        f"  warp_drive, of DeepSpeed 0.20.3, {arch}: revision 1\n"
        "    cause: DeepSpeed has a builder for it, but no set of ops knows it\n"
    )
    (row,) = json.loads(command("status", folder.root, "--json").stdout)["left out"]
    assert (row["op"], row["cause"], row["wheel"]) == ("cpu_lion", cause, wheel.name)
    publish(folder, portable(2))
    assert "left out" not in command("status", folder.root).stdout


def test_reindex_tells_an_early_record_each_ops_releases(folder, portable, publish, command):
    publish(folder, wheel := portable(1, releases=standins.DEEPSPEEDS))
    index = open_static(folder.destination)

    def early(record):
        return replace(record, binary=replace(record.binary, served={}), stored={})

    index.amend([wheel.name], early)
    assert index.records()[wheel.name].binary.served == {}
    command("status", folder.root, "--check")
    command("reindex", folder.root)
    assert index.records()[wheel.name].binary.served == {"cpu_adam": list(standins.DEEPSPEEDS)}
