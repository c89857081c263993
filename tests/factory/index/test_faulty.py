"""Wheels that an earlier factory built wrongly."""

import json

import pytest

from support.standins import op


@pytest.fixture
def old(folder, binary, publish):
    wheel = binary(factory=None)
    publish(folder, wheel, binary("2.12.0"), binary("2.14.0", ops=[op("cpu_lion")], factory=None))
    return wheel


@pytest.fixture
def faulty(folder, command):
    return lambda: json.loads(command("status", folder.root, "--json").stdout)["faulty"]


def test_status_names_them_with_the_fix_and_they_stay_on_offer(old, faulty, folder, command):
    assert [row["wheel"] for row in faulty()] == [old.name]
    text = command("status", folder.root).stdout
    assert f"faulty: {old.name}\n  cpu_adam: " in text
    assert "fix: raise `revision`" in text
    assert len(folder.offered()) == 3


def test_a_later_revision_settles_it_until_that_is_yanked(
    old, faulty, folder, binary, publish, command
):
    publish(folder, new := binary(revision=2))
    assert faulty() == []
    command("yank", new.name, "--index", folder.root)
    assert len(faulty()) == 1
    command("yank", old.name, "--index", folder.root)
    assert faulty() == []


def test_outdated_names_them_and_its_json_stays_a_list_of_releases(
    old, folder, command, monkeypatch, tmp_path
):
    monkeypatch.setattr("opfactory.cli.planning.find", lambda *_: [])
    (tmp_path / "matrix.yaml").write_text("{deepspeed: 0.20.2, python: 3.11, torch: 2.13.0+cpu}")
    flags = ["--matrix", tmp_path / "matrix.yaml", "--index", folder.root, "--json"]
    result = command("outdated", *flags)
    assert f"faulty: {old.name}" in result.stderr
    assert json.loads(result.stdout) == []
