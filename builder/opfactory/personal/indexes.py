"""What the user's indexes offer for an environment, and what they have yanked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..cache import digest
from ..ds_prebuilt_ops.errors import AlteredFileError, IndexUnreadableError, PrebuiltOpsError
from ..ds_prebuilt_ops.resolver import query, rank
from ..ds_prebuilt_ops.resolver.installers import Settings
from ..ds_prebuilt_ops.resolver.installers.pip import Pip
from ..ds_prebuilt_ops.resolver.installers.uv import Uv
from ..ds_prebuilt_ops.resolver.query import Offer
from ..ds_prebuilt_ops.resolver.simple import Client
from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.urls import printable_text
from ..errors import FactoryError
from ..existing import Existing
from ..job import Job
from ..verify import OpenWheel, contents


@dataclass(frozen=True)
class _Listed:
    client: Client
    offer: Offer

    @property
    def is_portable(self) -> bool:
        return self.offer.candidate.target.is_portable


class Indexes:
    """An index that was not named by ``url`` may be down. A ``revision`` counts, even if yanked."""

    def __init__(
        self, job: Job, found: Existing, url: str | None, revision: int | None, folder: Path
    ) -> None:
        self._job, self._folder, self._is_named = job, folder, bool(url)
        self._chosen: list[_Listed] = []
        self._others: list[_Listed] = []
        """Those that fit, and were not chosen."""
        for settings in _places(found, url):
            with self._asking():
                result = query.resolve(settings, found.environment, revision)
                self._add(settings.client, result, revision)

    def wheels(self, portable: bool) -> Iterator[OpenWheel]:
        """Download each index's choice of that kind."""
        for one in self._chosen:
            wheel = None
            with self._asking():
                wheel = self._download(one) if one.is_portable == portable else None
            if wheel:
                yield wheel

    def yank_of(self, manifest: Manifest) -> Offer | None:
        """Return a yanked wheel with one of these compiled ops, unless that op is still offered."""
        name, kind = wheel_name(manifest.version, manifest.target), manifest.target.is_portable
        offered = [*self._chosen, *(one for one in self._others if one.offer.link.yanked is None)]
        yanked = [one for one in self._others if one not in offered and one.is_portable == kind]
        if not yanked or any(one.offer.link.filename == name for one in offered):
            return None
        own = _op_hashes(manifest)
        for one in yanked:
            try:
                shared = own & _op_hashes(self._download(one).manifest)
            except (PrebuiltOpsError, FactoryError):  # That may be why it was yanked.
                shared = own if one.offer.link.filename == name else set()
            is_that_wheel = one.offer.link.filename == name and shared == own
            if is_that_wheel or (shared and shared - self._offered_hashes(kind)):
                return one.offer
        return None

    def unreplaced_yanks(self) -> list[Offer]:
        """Return the yanked wheels that fit, where no other of their kind is offered."""
        kinds = {one.is_portable for one in self._chosen}
        yanked = (one for one in self._others if one.offer.link.yanked is not None)
        return [one.offer for one in yanked if one.is_portable not in kinds]

    def _add(self, client: Client, result: query.Resolution, revision: int | None) -> None:
        here = result.environment
        lost = [offer for offer, _ in result.lost if not rank.misfit(offer.candidate, here)]
        fitting, chosen = [*result.wheels, *lost], result.wheels
        if revision is not None and result.exact is None:  # Then it is the portable wheel's.
            portable = (offer for offer in fitting if offer.candidate.target.is_portable)
            chosen = [offer for offer in portable if offer.candidate.revision == revision]
        self._chosen += [_Listed(client, offer) for offer in chosen]
        self._others += [_Listed(client, offer) for offer in fitting if offer not in chosen]

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except AlteredFileError:
            raise
        except IndexUnreadableError as error:
            if self._is_named:
                raise
            self._job.progress(f"warning: passed over an index. {error}")
        except PrebuiltOpsError as error:  # It has none of our wheels.
            self._job.log.write(f"{error}\n")

    def _offered_hashes(self, portable: bool) -> set[str]:
        return {sha256 for wheel in self.wheels(portable) for sha256 in _op_hashes(wheel.manifest)}

    def _download(self, one: _Listed) -> OpenWheel:
        link = one.offer.link
        path = self._folder / digest(link.url)[:12] / link.filename
        if not path.exists():
            self._job.progress(f"downloading {link.filename}")
            data = one.client.download(link)
            path.parent.mkdir()
            path.write_bytes(data)
        wheel = OpenWheel.read(path)
        wheel.reject(contents.problems(wheel))
        return wheel


def _op_hashes(manifest: Manifest) -> set[str]:
    return {manifest.hashes.get(path, "") for op in manifest.ops for path in op.files.values()}


def describe_yank(offer: Offer) -> str:
    reason = printable_text(offer.link.yanked or "no reason was given")
    return f"The index has yanked {offer.candidate.pin}: {reason}"


def _places(found: Existing, url: str | None) -> list[Settings]:
    """One for each index and folder that the environment's installer would ask."""
    config = found.prefix / "pyvenv.cfg"
    by_uv = config.exists() and b"\nuv = " in config.read_bytes()
    settings = (Uv("uv") if by_uv else Pip(found.prefix, str(found.prefix))).settings()
    none = replace(settings, indexes=[], find_links=[])
    if url:
        return [replace(none, indexes=[url])]
    return [
        *(replace(none, indexes=[index]) for index in settings.indexes),
        *(replace(none, find_links=[place]) for place in settings.find_links),
    ]
