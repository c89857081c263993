"""Finds the cells whose wheels an index lacks. It only reads the index."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..cell import AXES, PYPI, PlannedCell
from ..ds_prebuilt_ops.resolver import installers, query
from ..ds_prebuilt_ops.resolver.simple import Link
from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.names import BINARY, PORTABLE, PORTABLE_PACKAGE
from ..errors import InputError
from ..recipes import Recipes
from . import STORE_FORMS, StaticIndex, open_static, printable, store_of
from .pages import PACKAGES
from .upload import WITHOUT_ROOT_PAGE


def unpublished(cells: Sequence[PlannedCell], location: str, recipes: Recipes) -> list[PlannedCell]:
    """A yanked wheel counts as published: its name cannot be used again."""
    links = {link.filename: link for link in _links(location)}

    def is_published(cell: PlannedCell) -> bool:
        link = links.get(_wheel_name(cell, recipes) or "")
        if link and link.filename.startswith(PORTABLE_PACKAGE):
            # With other releases, it needs a new revision.
            return _releases_of(link, location) == list(cell.releases)
        return link is not None

    return [cell for cell in cells if not is_published(cell)]


def yanked(cells: Sequence[PlannedCell], location: str, recipes: Recipes) -> list[PlannedCell]:
    names = {link.filename for link in _links(location) if link.yanked is not None}
    return [cell for cell in cells if _wheel_name(cell, recipes) in names]


def offered_stacks(location: str) -> set[tuple[str, ...]]:
    """Return the five values of each released stack for which installers find a wheel."""
    offers = filter(None, map(query.offer_of, _links(location)))
    return {
        tuple(getattr(target, axis) for axis in AXES)
        for target in (offer.candidate.target for offer in offers if offer.link.yanked is None)
        if target.is_of_releases
    }


def portable_releases(location: str) -> dict[str, list[str]]:
    """By machine type, the releases of the portable wheel that installers take."""
    offers = (query.offer_of(link) for link in _links(location) if link.yanked is None)
    portable = [one for one in offers if one and one.candidate.target.distribution == PORTABLE]
    portable.sort(key=lambda offer: offer.candidate.revision)
    newest = {offer.candidate.target.arch: offer.link for offer in portable}
    return {arch: _releases_of(link, location) for arch, link in newest.items()}


def _releases_of(link: Link, location: str) -> list[str]:
    if link.page:
        return query.read_releases(installers.detect().settings().client, link)
    record = open_static(location, to_write=False).records().get(link.filename)
    return record.binary.releases if record and record.binary else []


def _wheel_name(cell: PlannedCell, recipes: Recipes) -> str | None:
    """None where a fork or an unknown torch has to be fetched before the wheel has a name."""
    if not cell.releases or cell.cuda == PYPI:
        return None
    return wheel_name(cell.target(recipes.toolchain.glibc), cell.revision)


def _links(location: str) -> list[Link]:
    name = printable(location)
    if location.startswith(("http://", "https://", "file://")):
        return _linked(location)
    if store_of(location):
        return _held(open_static(location))
    if "://" in location or not location:
        raise InputError(
            f"{name!r} is no index. Name a folder, {STORE_FORMS}, or the URL that pip "
            "reads, which ends in /simple."
        )
    folder = Path(location)
    is_new = folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir())
    if not (is_new or (folder / PACKAGES).is_dir()):
        raise InputError(
            f"{name} is not an index: it has no {PACKAGES}/ folder. Name the folder that --out or "
            "--to was given, or an empty one."
        )
    return _held(open_static(location, to_write=False))


def _held(index: StaticIndex) -> list[Link]:
    records = index.records()
    return [
        Link(name, "", "", record.yanked if record else None, False)
        for name in index.filenames()
        if (record := records.get(name)) is None or record.is_offered
    ]


def _linked(url: str) -> list[Link]:
    client = installers.detect().settings().client
    links = [*client.project(url, BINARY), *client.project(url, PORTABLE)]
    # A new index lacks the project too. A wrong URL must not pass for one, and rebuild every cell.
    root = f"{url.rstrip('/')}/"
    if url.startswith("file:"):
        is_index = bool(links or client.links(root))
    else:
        is_index = bool(links or re.search(WITHOUT_ROOT_PAGE, root) or client.fetch(root))
    if not is_index:
        raise InputError(
            f"there is no index at {printable(url)}. Name the URL that pip reads; it ends in "
            "/simple. Before the first wheel is published, leave --skip-published out."
        )
    return links
