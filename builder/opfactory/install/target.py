"""The environment that is installed into. Here only the loader and our wheels change."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..cache import permissions
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.errors import PrebuiltOpsError
from ..ds_prebuilt_ops.loading.installed import InstalledWheel
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..ds_prebuilt_ops.spec.environment import text_of
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import LOADER, numbers
from ..errors import FactoryError, InputError
from ..existing import Existing
from ..job import Job
from ..provision import pip
from ..system import resources
from ..system.process import CommandError
from . import wheel_cache

_LOADER_PACKAGE = "ds_prebuilt_ops"


def installed_wheels(found: Existing) -> Iterator[InstalledWheel]:
    for folder in found.wheel_folders:
        with contextlib.suppress(OSError, PrebuiltOpsError):
            manifest = Manifest.loads((folder / "manifest.json").read_bytes())
            yield InstalledWheel(folder.parent, manifest)


def is_intact(wheel: InstalledWheel) -> bool:
    return bool(_record(wheel.root, wheel.manifest.target.package)) and not wheel.damaged_files()


def needs_loader(found: Existing) -> bool:
    """Unless one at least as new is there, whole."""
    # An installer writes the command's script last.
    is_whole = any(f"bin/{LOADER}," in _record(folder, _LOADER_PACKAGE) for folder in found.paths)
    return not is_whole or numbers(found.loader_version or "") < numbers(loader_version)


def check_installable(job: Job, found: Existing) -> None:
    """Find out now, and not after the build, whether pip will refuse."""
    fix = "Use an environment of your own, or `opfactory build --for-env` to get only the wheel."
    if not found.is_writable:
        raise InputError(f"you cannot write to {found.prefix}. {fix}")
    with job.cache.scratch() as scratch:
        try:
            _install(job, found, "--dry-run", write_loader_wheel(scratch, loader_version))
        except CommandError as error:
            raise InputError(f"pip will not install into {found.prefix}. {fix} {error}") from error


def install(job: Job, found: Existing, wheels: Sequence[Path]) -> None:
    job.progress(f"installing into {found.prefix}")
    # A metapackage requires the wheel that it came with, which pip would then bring back.
    metapackage = f"{_LOADER_PACKAGE}-{loader_version}.post*.dist-info"
    if any(found.site.glob(metapackage)) and (plain := wheel_cache.loader(job)) not in wheels:
        wheels = [plain, *wheels]
    for wheel in wheels:
        _remove_remnants(found.site, wheel.name.partition("-")[0])
    try:
        _install(job, found, *wheels)
    except CommandError as error:
        site = found.site
        if resources.is_disk_full(error) and resources.fullest(site, job.cache.root) == site:
            raise FactoryError(
                f"the disk that holds {site} is full. Free some space there, and run this again."
            ) from error
        raise


def uninstall(job: Job, found: Existing, distribution: str) -> None:
    pip.run(job, "pip uninstall", ["uninstall", "--yes", distribution], python=found.executable)


def doctor(job: Job, found: Existing, variables: dict[str, str]) -> tuple[bool, str]:
    """Return whether it found no problem, and what it printed."""
    with job.cache.scratch() as scratch:
        command = [str(found.executable), "-m", _LOADER_PACKAGE, "doctor"]
        try:
            return True, job.log.run("doctor", command, env=os.environ | variables, cwd=scratch)
        except CommandError as error:
            return False, error.output


def _record(site: Path, package: str) -> str:
    """Return the list of a package's files, if an installer got as far as writing all of that."""
    texts = (text_of(path) for path in site.glob(f"{package}-*.dist-info/RECORD"))
    return next((text for text in texts if "-info/RECORD,," in text), "")


def _remove_remnants(site: Path, package: str) -> None:
    """pip refuses to replace what it has only half installed, and never clears that away."""
    # While pip replaces a package, the old one has a name that starts with a tilde.
    patterns = [f"~?{package[2:]}", f"~?{package[2:]}-*.dist-info"]
    if not _record(site, package):
        patterns += [package, f"{package}-*.dist-info", f"{package}.libs", f"{package}.pth"]
    for path in [path for pattern in patterns for path in site.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _install(job: Job, found: Existing, *arguments: str | Path) -> None:
    """With the factory's pip, since an environment that uv or conda made may have none."""
    command = ["install", "--no-index", "--no-deps", "--force-reinstall", *arguments]
    variables = {"PIP_REQUIRE_HASHES": "0"}
    with permissions.as_the_user_set_them():
        pip.run(job, "pip install", command, python=found.executable, variables=variables)
