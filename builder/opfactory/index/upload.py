"""An index server that a team already runs, such as devpi or pypiserver, reached through twine."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote, urlsplit

from ..ds_prebuilt_ops.errors import IndexUnreadableError
from ..ds_prebuilt_ops.resolver import query
from ..ds_prebuilt_ops.resolver.rank import Candidate
from ..ds_prebuilt_ops.resolver.simple import Client, Link
from ..ds_prebuilt_ops.spec.names import BINARY, LOADER, PORTABLE
from ..errors import FactoryError, InputError
from ..job import Job
from ..system.process import CommandError
from ..verified import Verified
from . import metapackage, selector
from .interface import ConflictError, Index, refuse_personal
from .record import Binary, describe

_PAUSES = (1, 2, 4, 8, 15, *[30] * 29)
"""In seconds."""
WITHOUT_ROOT_PAGE = r"(://[^/]+/pypi/[^/]+|/_packaging/[^/]+/pypi)/simple/$"
"""The indexes of CodeArtifact and Azure Artifacts. Only a URL's form tells one from a mistake."""


class UploadIndex(Index):
    has_yanks = False

    def __init__(self, job: Job, url: str, simple_url: str | None) -> None:
        parts = urlsplit(url)
        self._job = job
        self._host = parts.netloc.rpartition("@")[2]
        self._url = parts._replace(netloc=self._host).geturl()
        self._given_simple_url = simple_url
        self._described: dict[str, Binary | None] = {}
        self._variables = dict(os.environ)
        if parts.username:
            self._variables["TWINE_USERNAME"] = unquote(parts.username)
        if parts.password:
            self._variables["TWINE_PASSWORD"] = unquote(parts.password)
        certificate = os.environ.get("TWINE_CERT") or os.environ.get("REQUESTS_CA_BUNDLE")
        self._client = Client(certificate=certificate, timeout=120)
        user, password = (self._variables.get(f"TWINE_{name}") for name in ("USERNAME", "PASSWORD"))
        if user and password:
            self._client.logins[self._host] = f"{user}:{password}"

    def serves(self, project: str, version: str | None = None) -> bool:
        stem = f"{project.replace('-', '_')}-{version}"
        if project in (BINARY, PORTABLE):
            return bool(self._links(project))
        if project.startswith(LOADER):
            return any(link.filename.startswith(f"{stem}-") for link in self._links(project))
        # What the server mirrors from PyPI counts: an upload would hide the other releases.
        return any(
            version is None or link.filename.startswith((f"{stem}-", f"{stem}.tar"))
            for link in self._client.project(self._simple_url, project)
        )

    def not_yanked(self) -> list[str]:
        return [link.filename for link in self._binaries() if link.yanked is None]

    def binary_of(self, filename: str) -> Binary | None:
        if filename not in self._described:
            self._described[filename] = describe(filename, self.read(filename))[0].binary
        return self._described[filename]

    def newest_portable(self) -> list[Binary]:
        links = (link for link in self._links(PORTABLE) if link.yanked is None)
        offers = sorted(
            filter(None, map(query.offer_of, links)), key=lambda one: one.candidate.revision
        )
        newest = {offer.candidate.target.arch: offer.link.filename for offer in offers}
        return list(
            filter(None, (self.binary_of(newest[arch]) for arch in sorted(newest, reverse=True)))
        )

    def loader_files(self) -> list[str]:
        return [link.filename for link in self._links(LOADER)]

    def read(self, filename: str) -> bytes:
        links = self._links(filename.partition("-")[0].replace("_", "-"))
        return self._client.download(next(link for link in links if link.filename == filename))

    def add(
        self,
        filename: str,
        data: bytes,
        verified: Sequence[Verified] = (),
        yanked: str | None = None,
    ) -> bool:
        record = describe(filename, data)[0]
        refuse_personal(record)
        project = record.project
        # Asked first, since some servers let an upload replace a file.
        if self._holds(project, filename, data):
            return False
        with self._job.cache.scratch() as scratch:
            (scratch / filename).write_bytes(data)
            twine = [sys.executable, "-m", "twine", "--no-color", "upload", "--non-interactive"]
            try:
                self._job.log.run(
                    f"uploading {filename} (twine takes TWINE_USERNAME and TWINE_PASSWORD)",
                    [*twine, "--disable-progress-bar", "--repository-url", self._url, filename],
                    env=self._variables,
                    cwd=scratch,
                )
            except CommandError:
                if self._holds(project, filename, data):  # Another publisher was quicker.
                    return False
                raise
        self._wait_until_listed(project, filename)
        return True

    def refresh(self, changed: Collection[str] = ()) -> None:
        metapackage.renew(self)
        selector.renew(self, self._candidates)

    def reindex(self) -> None:
        metapackage.renew(self)
        selector.renew(self, lambda _: self._candidates([]))

    @cached_property
    def _simple_url(self) -> str:
        if self._given_simple_url:
            return self._given_simple_url
        base = re.sub(r"/legacy$|(/_packaging/[^/]+/pypi)/upload$", r"\1", self._url.rstrip("/"))
        failure: Exception = InputError(
            f"found no simple index below {self._url}. Name it with --index-url URL."
        )
        if re.search(WITHOUT_ROOT_PAGE, f"{base}/simple/"):
            return f"{base}/simple"
        # pypiserver takes any other name for a project's, so devpi's spelling comes second.
        for url in (f"{base}/simple", f"{base}/+simple"):
            try:
                if self._client.fetch(f"{url}/") is not None:
                    return url
            except IndexUnreadableError as error:  # devpi answers the first with a 415.
                failure = error
        raise failure

    def _links(self, project: str) -> list[Link]:
        """Return the server's own files. It may answer for a new name by redirecting to PyPI."""
        host = urlsplit(self._simple_url).hostname
        links = self._client.project(self._simple_url, project)
        return [link for link in links if urlsplit(link.page).hostname == host]

    def _wait_until_listed(self, project: str, filename: str) -> None:
        """Artifactory can take minutes, and a selector made meanwhile would lack the wheel."""
        for pause in (*_PAUSES, None):
            if any(link.filename == filename for link in self._links(project)):
                return
            if pause is None:
                raise FactoryError(
                    f"{filename} was uploaded, but after {sum(_PAUSES) // 60} minutes the index "
                    "does not list it. Check --index-url, or wait and then run this again."
                )
            self._job.progress(f"waiting for the index to list {filename}")
            time.sleep(pause)

    def _binaries(self) -> list[Link]:
        return [*self._links(BINARY), *self._links(PORTABLE)]

    def _holds(self, project: str, filename: str, data: bytes) -> bool:
        link = next((link for link in self._links(project) if link.filename == filename), None)
        if link and self._client.download(link) != data:
            raise ConflictError(filename)
        return link is not None

    def _candidates(self, known: list[Candidate]) -> Iterator[Candidate]:
        by_name = {str(candidate): candidate for candidate in known}
        for link in self._binaries():
            offer = query.offer_of(link)
            if offer and link.yanked is None:
                yield (
                    by_name.get(str(offer.candidate)) or query.read_details(self._client, offer)[0]
                )
