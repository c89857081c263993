"""An index takes each version of the loader once, so a change without a new one reaches nobody."""

from pathlib import Path

from opfactory.cache import digest
from opfactory.ds_prebuilt_ops import __version__
from opfactory.ds_prebuilt_ops.spec.distribution import package_files


def test_the_loaders_files_are_those_of_its_version():
    lines = Path(__file__).with_name("loaders.txt").read_text().splitlines()[1:]
    found = digest({name: data.decode() for name, data in package_files().items()})[:16]
    assert dict(map(str.split, lines)).get(__version__) == found, (
        "The loader has changed. Raise its __version__, and add a line with that and "
        f"{found} to tests/released/loaders.txt."
    )
