"""Finds the cells whose wheels an index lacks. It only reads the index."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..cell import PYPI, Cell, Release
from ..ds_prebuilt_ops.resolver import installers
from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.manifest import version_of
from ..ds_prebuilt_ops.spec.names import BINARY
from ..errors import InputError
from ..index import StaticIndex, open_static, printable
from ..index.pages import PACKAGES
from ..index.store import FolderStore
from ..recipes import Recipes


def unpublished(cells: Sequence[Cell], location: str, recipes: Recipes) -> list[Cell]:
    """A yanked wheel counts as published: its name cannot be used again."""
    published = set(_filenames(location))
    return [cell for cell in cells if _wheel_name(cell, recipes) not in published]


def _wheel_name(cell: Cell, recipes: Recipes) -> str | None:
    """None where a fork or an unknown torch has to be fetched before the wheel has a name."""
    if not isinstance(cell.deepspeed, Release) or cell.cuda == PYPI:
        return None
    target = cell.target(recipes.toolchain.glibc, cell.deepspeed.version)
    return wheel_name(version_of(target, cell.revision), target)


def _filenames(location: str) -> list[str]:
    name = printable(location)
    if location.startswith(("http://", "https://", "file://")):
        return _linked(location)
    if location.startswith("s3://"):
        return open_static(location).filenames()
    if "://" in location or not location:
        raise InputError(
            f"--skip-published {name!r}: name a folder, s3://BUCKET/PREFIX, or the URL that pip "
            "reads, which ends in /simple."
        )
    folder = Path(location)
    is_new = folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir())
    if not (is_new or (folder / PACKAGES).is_dir()):
        raise InputError(
            f"{name} is not an index: it has no {PACKAGES}/ folder. Name the folder that --out or "
            "--to was given, or an empty one."
        )
    # Not open_static(), which needs the right to write.
    return StaticIndex(FolderStore(folder)).filenames()


def _linked(url: str) -> list[str]:
    client = installers.detect().settings().client
    links = client.project(url, BINARY)
    # A new index lacks the project too. A wrong URL must not pass for one, and rebuild every cell.
    root = f"{url.rstrip('/')}/"
    if not (links or (client.links(root) if url.startswith("file:") else client.fetch(root))):
        raise InputError(
            f"there is no index at {printable(url)}. Name the URL that pip reads; it ends in "
            "/simple. Before the first wheel is published, leave --skip-published out."
        )
    return [link.filename for link in links]
