"""What the user's indexes offer for an environment, and what they have yanked."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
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
from ..existing import Existing
from ..job import Job
from ..verify import OpenWheel, contents


class Indexes:
    def __init__(
        self, job: Job, found: Existing, url: str | None, revision: int | None, folder: Path
    ) -> None:
        """An index that was not named by ``url`` may be down."""
        self._job, self._folder = job, folder
        self._chosen: list[tuple[Client, Offer]] = []
        self._yanked: list[tuple[Client, Offer]] = []
        here = found.environment
        for settings in _places(found, url):
            try:
                result = query.resolve(settings, here, revision)
            except AlteredFileError:
                raise
            except IndexUnreadableError as error:
                if url:
                    raise
                job.progress(f"warning: passed over an index. {error}")
            except PrebuiltOpsError as error:  # It has none of our wheels.
                job.log.write(f"{error}\n")
            else:
                self._chosen += [(settings.client, offer) for offer in result.wheels]
                fitting = (one for one, _ in result.lost if not rank.misfit(one.candidate, here))
                self._yanked += [(settings.client, o) for o in fitting if o.link.yanked is not None]

    def wheels(self, portable: bool) -> Iterator[OpenWheel]:
        """Download each index's choice of that kind."""
        for client, offer in self._chosen:
            if offer.candidate.target.is_portable == portable:
                yield self._download(client, offer)

    def yank_of(self, manifest: Manifest) -> Offer | None:
        """Return a yanked wheel that has every one of these compiled ops, under whatever name."""
        filename = wheel_name(manifest.version, manifest.target)
        if any(offer.link.filename == filename for _, offer in self._chosen):
            return None
        own = {manifest.hashes.get(path) for op in manifest.ops for path in op.files.values()}
        for client, offer in self._yanked:
            is_alike = offer.candidate.target.is_portable == manifest.target.is_portable
            if is_alike and own <= set(self._download(client, offer).manifest.hashes.values()):
                return offer
        return None

    def unreplaced_yanks(self) -> list[Offer]:
        """Return the yanked wheels that fit, where no other of their kind is offered."""
        kinds = {offer.candidate.target.is_portable for _, offer in self._chosen}
        return [one for _, one in self._yanked if one.candidate.target.is_portable not in kinds]

    def _download(self, client: Client, offer: Offer) -> OpenWheel:
        path = self._folder / digest(offer.link.url)[:12] / offer.link.filename
        if not path.exists():
            self._job.progress(f"downloading {offer.link.filename}")
            data = client.download(offer.link)
            path.parent.mkdir()
            path.write_bytes(data)
        wheel = OpenWheel.read(path)
        wheel.reject(contents.problems(wheel))
        return wheel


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
