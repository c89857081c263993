"""Lists the releases of a project that pip's indexes offer."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from ..ds_prebuilt_ops.errors import IndexUnreadableError
from ..ds_prebuilt_ops.resolver.installers.pip import Pip
from ..ds_prebuilt_ops.resolver.simple import Link
from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import FactoryError
from ..job import Job

_PYPI = "https://pypi.org/simple"


def releases(job: Job, project: str, pythons: Sequence[str] = ()) -> set[Version]:
    """Return the final releases with a Linux file that is not yanked, for any of these Pythons."""
    settings = Pip(Path()).settings()
    client = settings.client
    indexes = [_PYPI, *settings.indexes] if settings.uses_pypi else settings.indexes
    pages = [*(f"{index.rstrip('/')}/{project}/" for index in indexes), *settings.find_links]
    found: set[Version] = set()
    for page in pages:
        job.log.write(f"reading {redact(page)}\n")
        try:
            found.update(_versions([*client.links(page), *_sdists_in(page)], project, pythons))
        except IndexUnreadableError as error:
            # An index in a bucket, such as PyTorch's, answers 403 for a project that it lacks.
            # One that is down is an error, or its newest release would go unreported.
            if error.status != 403:
                raise _unreadable(project, str(error)) from error
    if not found:
        raise _unreadable(project, f"none is at {redact(', '.join(pages))}")
    return found


def _sdists_in(location: str) -> list[Link]:
    """In a folder with no page, the loader's client lists only wheels."""
    path = unquote(urlsplit(location).path) if location.startswith("file:") else location
    folder = Path(os.path.expanduser(path))
    if "://" in path or any(folder.glob("index.*")):
        return []
    return [Link(sdist.name, location, "", None, False) for sdist in folder.glob("*.tar.gz")]


def _versions(links: list[Link], project: str, pythons: Sequence[str]) -> Iterator[Version]:
    interpreters = {"py3", *(f"cp{python.replace('.', '')}" for python in pythons)}
    for link in links:
        with contextlib.suppress(ValueError):  # Any other kind of file.
            if link.filename.endswith(".whl"):
                name, version, _, tags = parse_wheel_filename(link.filename)
                is_usable = any(
                    ("linux" in tag.platform or tag.platform == "any")
                    and (not pythons or tag.interpreter in interpreters)
                    for tag in tags
                )
            else:
                name, version = parse_sdist_filename(link.filename)
                is_usable = version.local is None  # Or it is a fork.
            # A cell can name nothing but three numbers: no pre-release or post-release.
            is_final = version.public == f"{version.major}.{version.minor}.{version.micro}"
            if name == project and is_usable and is_final and link.yanked is None:
                yield Version(version.public)


def _unreadable(project: str, cause: str) -> FactoryError:
    return FactoryError(
        f"cannot read {project}'s releases from pip's indexes:\n  {cause}\n"
        "Check the network, and the settings that `pip config list` shows."
    )
