"""A manifest names the factory's version, and recipes/faults.yaml goes by that."""

from pathlib import Path

from opfactory import __version__, identity
from opfactory.ds_prebuilt_ops.spec.names import numbers
from support import tools


def test_a_factory_that_has_changed_since_its_release_has_a_higher_version():
    lines = Path(__file__).with_name("factories.txt").read_text().splitlines()[1:]
    version, found = lines[-1].split()
    is_that_release = (__version__, identity.of_factory()[:16]) == (version, found)
    assert is_that_release or numbers(__version__) > numbers(version), (
        f"The factory has changed since {version}. Raise its __version__. At a release, add a "
        f"line with that and {identity.of_factory()[:16]} to tests/released/factories.txt."
    )


def test_the_changelog_starts_with_this_version():
    lines = (tools.REPOSITORY / "CHANGELOG.md").read_text().splitlines()
    assert next(line for line in lines if line.startswith("## ")).split()[1] == __version__
