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
from ..spec.names import LOADER, LOCKED, PORTABLE_PYTHON, REPAIR_COMMAND
from ..spec.wheelfile import dist_info
from . import catalog, destination
from .requirements import extra, requirements, where_unserved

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
No prebuilt wheel on the index fits what this command would install. Nothing was changed.
- The portable wheel needs CPython {PORTABLE_PYTHON} or newer, and glibc 2.28 or newer.
- The index may have none for this machine type, or have yanked it. Ask its owner.
- An exact wheel goes with only one torch and DeepSpeed. Name other versions.
To see the nearest wheels and how to build your own, install torch and DeepSpeed, and run:
  pip install {LOADER}=={__version__}
  {LOADER} resolve"""


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    folder = Path(metadata_directory, dist_info(LOADER, _version()))
    folder.mkdir()
    (folder / "METADATA").write_bytes(distribution.metadata(_version(), _choose()))
    return folder.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    if _catalog().is_backstop:
        sys.exit(_EXHAUSTED)
    kept = extra(_catalog(), destination.find() if destination.is_served() else None)
    wheel = distribution.write_loader_wheel(Path(wheel_directory), _version(), [kept])
    if destination.installer() == "pip":
        # An installer that found this wheel in its cache would not ask in the next environment.
        # pip passes over a cached file whose name has an unknown tag, yet installs a fresh one.
        wheel = wheel.rename(wheel.with_name(wheel.name.replace("-any.whl", "-uncached.whl")))
    return wheel.name


def _choose() -> list[str]:
    if _catalog().is_backstop:  # It fails only once chosen: a solver may be just passing by.
        return [extra(_catalog(), None)]
    if not destination.is_served():
        return where_unserved(_catalog())
    target = destination.find()
    if target is None:
        sys.exit(_UNSEEN)
    try:
        return [*requirements(_catalog().wheels, target), extra(_catalog(), target)]
    except NoFitError as error:
        sys.exit(f"{error}{_IF_MOVING}")


def _version() -> str:
    # uv passes over a cached build whose version has a local part that the sdist's lacks.
    return _catalog().version + ("+uncached" if destination.installer() == "uv" else "")


@functools.cache
def _catalog() -> catalog.Catalog:
    return catalog.Catalog.loads(Path(catalog.FILENAME).read_bytes())
