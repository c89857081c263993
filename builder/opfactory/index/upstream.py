"""The index behind a server's own. Pages are merged, so that a release here hides no other."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

from packaging.utils import parse_sdist_filename, parse_wheel_filename

from ..ds_prebuilt_ops.errors import IndexUnreadableError
from ..ds_prebuilt_ops.resolver import web
from ..ds_prebuilt_ops.resolver.simple import Client, Link
from ..errors import InputError
from . import pages

RELAYED = "upstream"
"""Below this path, the server passes on the files of an index whose URL is not for clients."""
_PUBLIC_PATH = r"(/(\+?simple|pypi|root|whl|nightly|cpu|cu\d+))*/?"
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Upstream:
    url: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[^/@?\s]+(/[^?\s]*)?", self.url):
            raise InputError(
                "--upstream takes an http or https URL with no login and no query. Put a login in "
                "~/.netrc."
            )

    @property
    def is_public(self) -> bool:
        """Whether clients may see the URL. Any other word in its path may be a token."""
        return bool(re.fullmatch(_PUBLIC_PATH, urlsplit(self.url).path))

    def page(self, name: str, own: dict[str, Any] | None, as_json: bool) -> bytes | None:
        """Of two files with one name, ours wins. While upstream is down, only ours are listed."""
        files, versions = (own["files"], own["versions"]) if own else ([], [])
        held = {file["filename"] for file in files}
        theirs = [_file(link) for link in self._links(name) if link.filename not in held]
        if not self.is_public:
            theirs = [_relayed(name, file) for file in theirs]
        if not (theirs or own):
            return None
        if not as_json:
            return pages.files_html(name, [*theirs, *files])
        return pages.files_json(name, [*_versions(theirs), *versions], [*theirs, *files])

    def file(self, name: str, filename: str) -> Iterator[bytes] | None:
        """Only a file that the project's page lists is fetched, or that file's metadata."""
        listed = filename.removesuffix(".metadata")
        link = next((link for link in self._links(name) if link.filename == listed), None)
        found = link and web.opened(Client(timeout=60), link.url + filename.removeprefix(listed))
        return _chunks(found[1]) if found else None

    def _links(self, name: str) -> list[Link]:
        try:
            return Client(timeout=10).project(self.url, name)
        except IndexUnreadableError as error:
            logging.getLogger("uvicorn.error").warning("%s", self.without_path(error))
            return []

    def without_path(self, error: Exception) -> str:
        path = urlsplit(self.url).path.rstrip("/")
        return str(error) if self.is_public else str(error).replace(path, "/****")


def _chunks(response: Any) -> Iterator[bytes]:
    with response:
        yield from iter(partial(response.read, _CHUNK), b"")


def _relayed(project: str, file: pages.File) -> pages.File:
    """Its other keys, such as that of its provenance, may hold the URL too."""
    kept = (
        "filename",
        "hashes",
        "core-metadata",
        "requires-python",
        "size",
        "upload-time",
        "yanked",
    )
    url = f"../../{RELAYED}/{project}/{quote(file['filename'])}"
    return {**{key: file[key] for key in kept if key in file}, "url": url}


def _file(link: Link) -> pages.File:
    entry = link.entry
    if "href" not in entry:
        return {**entry, "url": link.url}
    name, _, value = link.href.partition("#")[2].partition("=")
    optional = {key: entry.get(f"data-{key}") for key in ("requires-python", "upload-time")}
    return {
        "filename": link.filename,
        "url": link.url,
        "hashes": {name: value} if value else {},
        "core-metadata": link.has_metadata,
        "yanked": link.yanked is not None and (link.yanked or True),
        **{key: text for key, text in optional.items() if text},
    }


def _versions(files: list[pages.File]) -> Iterator[str]:
    for name in (file["filename"] for file in files):
        with contextlib.suppress(ValueError):
            parse = parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename
            yield str(parse(name)[1])
