"""The PEP 517 hooks. The installer runs them in the unpacked sdist.

This module cannot be renamed: every release of the factory writes its name into selectors.

The choice of binary is in the prepared metadata, which the installer resolves, and not in the
built wheel, which it installs. PEP 517 expects the two to agree. But if the installed wheel
kept this ``Requires-Dist``, pip would downgrade torch after the user upgrades it.
"""

from __future__ import annotations

import functools
import sys
from pathlib import Path

from .. import __version__
from ..resolver.rank import NoFitError
from ..spec import distribution
from ..spec.names import LOADER, LOCKED, REPAIR_COMMAND
from ..spec.wheelfile import dist_info
from . import catalog, destination
from .requirements import requirements

_UNSEEN = f"""\
{LOADER} cannot see which environment this is for, so it cannot choose a wheel.
Nothing was changed. Install the loader alone, and let it choose from inside the environment:
  pip install {LOADER}=={__version__}
  {REPAIR_COMMAND}
In a project with a lock file, name {LOCKED} instead. Or use the exact pin
that this prints:
  {LOADER} resolve"""

_IF_MOVING = f"""
That is for the versions installed now. If this command changes them, pin both and name
{LOCKED} in the place of {LOADER}."""

_EXHAUSTED = f"""\
No prebuilt wheel goes with the torch and DeepSpeed that this command would install.
Nothing was changed. Name other versions. Or install those two first and {LOADER}
after them, to see the nearest wheels and how to build the one that is missing."""


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    if _catalog().is_backstop:
        sys.exit(_EXHAUSTED)
    target = destination.find()
    if target is None:
        sys.exit(_UNSEEN)
    try:
        chosen = requirements(_catalog().wheels, target)
    except NoFitError as error:
        sys.exit(f"{error}{_IF_MOVING}")
    folder = Path(metadata_directory, dist_info(LOADER, _version()))
    folder.mkdir()
    (folder / "METADATA").write_bytes(distribution.metadata(_version(), chosen))
    return folder.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    wheel = distribution.write_loader_wheel(Path(wheel_directory), _version())
    if destination.installer() == "pip":
        # An installer that found this wheel in its cache would not ask in the next environment.
        # pip passes over a cached file whose name has an unknown tag, yet installs a fresh one.
        wheel = wheel.rename(wheel.with_name(wheel.name.replace("-any.whl", "-uncached.whl")))
    return wheel.name


def _version() -> str:
    # uv passes over a cached build whose version has a local part that the sdist's lacks.
    return _catalog().version + ("+uncached" if destination.installer() == "uv" else "")


@functools.cache
def _catalog() -> catalog.Catalog:
    return catalog.Catalog.loads(Path(catalog.FILENAME).read_bytes())
