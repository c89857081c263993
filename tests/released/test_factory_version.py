"""A manifest names the factory's version, and recipes/faults.yaml goes by that."""

import json
from pathlib import Path

from opfactory import __version__
from opfactory.ds_prebuilt_ops.spec.names import numbers
from opfactory.recipes import matches
from support import tools


def test_what_this_factory_builds_is_not_taken_for_an_earlier_ones(recipes):
    assert [fault for fault in recipes.faults.faults if matches(__version__, fault.factory)] == []
    for path in Path(__file__).parent.glob("*/manifest.json"):
        released = json.loads(path.read_text())["inputs"].get("factory", "0.1.0")
        assert numbers(__version__) > numbers(released)


def test_the_changelog_starts_with_this_version():
    lines = (tools.REPOSITORY / "CHANGELOG.md").read_text().splitlines()
    assert next(line for line in lines if line.startswith("## ")).split()[1] == __version__
