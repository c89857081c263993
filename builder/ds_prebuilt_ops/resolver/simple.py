"""Reads a package index, in the HTML of PEP 503 or the JSON of PEP 691."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from ..errors import AlteredFileError, IndexUnreadableError
from ..spec.urls import redact
from . import logins

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Link(NamedTuple):
    filename: str
    page: str
    href: str
    yanked: str | None
    """The reason, which may be empty, if it is yanked."""
    has_metadata: bool
    entry: Mapping[str, Any] = {}
    """All that the page says of it: a JSON object, or a link's attributes."""

    @property
    def url(self) -> str:
        return urljoin(self.page, self.href).partition("#")[0]

    @property
    def hashes(self) -> Mapping[str, str]:
        return _as_hashes(self.entry.get("hashes") or self.href.partition("#")[2])

    @property
    def metadata_hashes(self) -> Mapping[str, str]:
        keys = ("core-metadata", "dist-info-metadata")
        found = (self.entry.get(f"{prefix}{key}") for key in keys for prefix in ("", "data-"))
        return _as_hashes(next(filter(None, found), None))


def _as_hashes(value: object) -> Mapping[str, str]:
    """JSON has an object, and HTML ``sha256=...``."""
    if isinstance(value, dict):
        return value
    name, _, digits = str(value).partition("=")
    return {name: digits} if digits else {}


@dataclass
class Client:
    """Reaches indexes the way that the installer is set up to."""

    certificate: str | None = None
    client_certificate: str | None = None
    trusted_hosts: list[str] = field(default_factory=list)
    proxy: str | None = None
    timeout: float = 15
    use_keyring: bool = False
    logins: dict[str, str] = field(default_factory=dict)
    """``user:password`` by host and port. A host gets only its own."""
    downgraded: set[str] = field(default_factory=set)
    """The hosts to which a redirect led from https to http. They get no login in the clear."""

    def project(self, index: str, name: str) -> list[Link]:
        """Return a project's files; none if the index does not know it."""
        return self.links(project_page(index, name))

    def links(self, location: str) -> list[Link]:
        """Return the files on a page, or in a folder of wheels."""
        path = _local_path(location)
        if path is None:
            page = self.fetch(location, _ACCEPT)
            return [] if page is None else parse_page(*page)
        pages = [path / "index.json", path / "index.html", path]
        found = next((page for page in pages if page.is_file()), None)
        if found is not None:
            return parse_page(found.as_uri(), found.read_bytes())
        wheels = sorted(path.glob("*.whl"))
        return [Link(wheel.name, wheel.as_uri(), "", None, False) for wheel in wheels]

    def download(self, link: Link) -> bytes:
        return _checked(link.url, self.read(link.url), link.hashes)

    def download_metadata(self, link: Link) -> bytes:
        url = f"{link.url}.metadata"
        return _checked(url, self.read(url), link.metadata_hashes)

    def read(self, url: str) -> bytes:
        path = _local_path(url)
        if path is not None and path.is_file():
            return path.read_bytes()
        found = None if path else self.fetch(url)
        if found is None:
            raise IndexUnreadableError(
                f"The index links to {redact(url)}, which is not there. "
                "Its owner can mend that with `opfactory reindex`."
            )
        return found[1]

    def fetch(
        self, url: str, accept: str = "*/*", post: bytes | None = None
    ) -> tuple[str, bytes] | None:
        """Return the final URL and the body; None for a 404. ``post`` is JSON to send."""
        from . import web  # Slow to import, and an index in a folder needs none of it.

        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        if not re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", host):
            # Not quoted: a / or # in a password has cut the URL short, and left it in the host.
            raise IndexUnreadableError(
                "The index URL is malformed. Percent-encode any password in it."
            )
        if login:
            self.logins[host] = unquote(login)
        return web.get(self, parts._replace(netloc=host).geturl(), accept, post)

    def authorization(self, host: str) -> str | None:
        login = self.logins.get(host)
        if login is None or ":" not in login:
            login = logins.from_netrc(host, login) or login
        if login and ":" not in login and self.use_keyring:  # Some servers never answer 401.
            login = logins.from_keyring(host, login) or login
        if login is None:
            return None
        self.logins[host] = login
        return (
            "Basic " + base64.b64encode((login if ":" in login else f"{login}:").encode()).decode()
        )

    def find_login(self, url: str) -> bool:
        """Ask the keyring, after a 401. Return whether there is a new login to try."""
        host = urlsplit(url).netloc
        user, colon, _ = self.logins.get(host, "").partition(":")
        if not self.use_keyring or colon:
            return False
        index = url.rstrip("/").rpartition("/")[0]
        for service in (f"{index}/", index, host):
            if login := logins.from_keyring(service, user or None):
                self.logins[host] = login
                return True
        return False


def _checked(url: str, data: bytes, hashes: Mapping[str, str]) -> bytes:
    for name in hashes.keys() & hashlib.algorithms_guaranteed:
        if hashlib.new(name, data).hexdigest() != str(hashes[name]).lower():
            raise AlteredFileError(
                f"{redact(url)} does not match the hash on the index's page, so it was not used. "
                "Tell the index's owner: `opfactory status --check` finds such files."
            )
    return data


def project_page(index: str, name: str) -> str:
    return f"{index.rstrip('/')}/{name}/"


def _local_path(location: str) -> Path | None:
    if location.startswith("file:"):
        return Path(unquote(urlsplit(location).path))
    return None if "://" in location else Path(os.path.expanduser(location)).resolve()


def parse_page(page: str, body: bytes) -> list[Link]:
    text = body.decode(errors="replace")
    try:
        return list(
            _json_links(page, text) if text.lstrip()[:1] == "{" else _html_links(page, text)
        )
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise IndexUnreadableError(
            f"{redact(page)} is not a page of a package index. Check the index URL."
        ) from error


def _json_links(page: str, text: str) -> Iterator[Link]:
    for file in json.loads(text)["files"]:
        yanked = file.get("yanked") or None
        metadata = file.get("core-metadata") or file.get("dist-info-metadata")
        reason = "" if yanked is True else yanked
        yield Link(file["filename"], page, file["url"], reason, bool(metadata), file)


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append({name: value or "" for name, value in attrs})


def _html_links(page: str, text: str) -> Iterator[Link]:
    anchors = _Anchors()
    anchors.feed(text)
    for values in anchors.found:
        href = values.get("href", "")
        metadata = values.get("data-core-metadata", values.get("data-dist-info-metadata", "false"))
        filename = unquote(href.partition("#")[0].partition("?")[0].rpartition("/")[2])
        yield Link(filename, page, href, values.get("data-yanked"), metadata != "false", values)
