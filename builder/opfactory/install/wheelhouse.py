"""Passes the installed wheels on: to a wheelhouse, or to the user's project."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..cache import file_sha256
from ..ds_prebuilt_ops import __version__ as loader_version
from ..ds_prebuilt_ops.spec import requires
from ..ds_prebuilt_ops.spec.distribution import write_loader_wheel
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.project import LockedProject
from ..errors import InputError
from ..existing import Existing
from ..index.record import describe
from ..job import Job
from ..provision import pip
from . import location, wheel_cache

_REQUIREMENTS = "requirements.txt"
_HEADING = "# From opfactory install --wheelhouse.\n"


def check(folder: Path) -> None:
    requirements = folder / _REQUIREMENTS
    if requirements.exists() and not requirements.read_bytes().startswith(_HEADING.encode()):
        raise InputError(f"{requirements} is not opfactory's. Give --wheelhouse another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder}: {error.strerror}. Name another folder.") from error


def fill(folder: Path, wheels: Sequence[Path]) -> list[Path]:
    """``wheels`` start with the loader. In the folder it requires the others, as on an index."""
    copies = [Path(shutil.copyfile(wheel, folder / wheel.name)) for wheel in wheels[1:]]
    needs, releases = [], set()
    for record in (describe(path.name, path.read_bytes())[0] for path in copies):
        needs.append(f"{record.project}=={record.version}")
        if binary := record.binary:
            is_portable = binary.target.is_portable
            releases.update(binary.served_in_full if is_portable else [binary.target.deepspeed])
    version = f"{loader_version}.post0+wheelhouse"
    copies.insert(0, write_loader_wheel(folder, version, [*needs, requires.deepspeed(releases)]))
    lines = (
        f"{pin['name']}=={pin['version']} --hash=sha256:{pin['sha256']}\n"
        for pin in map(pip.pin, copies)
    )
    (folder / _REQUIREMENTS).write_text(_HEADING + "".join(lines))
    return copies


def how_to_use(folder: Path) -> str:
    # Two wheels that were built here can have one version, so pip must not go by that.
    words = ["--force-reinstall", "--no-index", "--find-links", str(folder)]
    words += ["-r", str(folder / _REQUIREMENTS)]
    return f"To install from the wheelhouse, run: pip install {shlex.join(words)}"


def pass_on(
    job: Job, found: Existing, manifests: Iterable[Manifest], folder: Path | None
) -> Iterator[str]:
    """Fill the wheelhouse, and say how that or a project gets the installed wheels."""
    project = location.project_of(found.prefix)
    if not (folder or project):
        return
    files = [wheel_cache.loader(job)]
    for manifest in manifests:
        if paths := wheel_cache.files_of(job, manifest):
            files += paths
        elif folder:
            name = f"{manifest.target.distribution} {manifest.version}"
            yield f"The wheelhouse lacks {name}, which was installed in another way."
    if folder:
        files = fill(folder, files)
        yield how_to_use(folder)
    locked = project.lock.read_bytes() if project else b""
    if project and any(file_sha256(path).encode() not in locked for path in files[1:]):
        yield f"To make the ops part of the project, run: {_line_to_add(project, files)}"


def _line_to_add(project: LockedProject, wheels: Sequence[Path]) -> str:
    """The project gets copies, unless it has the files, so that it works in any clone."""
    folder = project.lock.parent.resolve()
    # Poetry reads paths from the project's folder, and uv from the current one.
    steps = [] if Path.cwd() == folder else [["cd", str(folder)]]
    paths = [wheel.resolve() for wheel in wheels]
    if not all(path.is_relative_to(folder) for path in paths):
        steps += [["mkdir", "-p", "wheels"], ["cp", *map(str, paths), "wheels"]]
        paths = [folder / "wheels" / path.name for path in paths]
    steps.append([project.tool, "add", *(f"./{path.relative_to(folder)}" for path in paths)])
    return " && ".join(map(shlex.join, steps))
