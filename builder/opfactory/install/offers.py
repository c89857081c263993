"""What the loader's resolver finds for an environment on the user's indexes."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..ds_prebuilt_ops.errors import AlteredFileError, IndexUnreadableError, PrebuiltOpsError
from ..ds_prebuilt_ops.resolver import query
from ..ds_prebuilt_ops.resolver.installers.pip import Pip
from ..ds_prebuilt_ops.resolver.installers.uv import Uv
from ..ds_prebuilt_ops.resolver.query import Offer
from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..errors import FactoryError
from ..existing import Existing
from ..job import Job
from ..verify import OpenWheel, contents


class Offers:
    """An index that was not named by ``url`` may be down. A ``revision`` counts, even if yanked."""

    def __init__(
        self, job: Job, found: Existing, url: str | None, revision: int | None, folder: Path
    ) -> None:
        config = found.prefix / "pyvenv.cfg"
        by_uv = config.exists() and b"\nuv = " in config.read_bytes()
        settings = (Uv("uv") if by_uv else Pip(found.prefix, str(found.prefix))).settings()
        settings = replace(settings, indexes=[url], find_links=[]) if url else settings
        self._job, self._settings, self._folder = job, settings, folder
        self.chosen: list[OpenWheel] = []
        self._withdrawn: list[Offer] = []
        self._checked: dict[Path, OpenWheel] = {}
        try:
            resolution = query.resolve(settings, found.environment, revision)
            self._withdrawn = resolution.withdrawn
            self.chosen = [self._download(offer) for offer in resolution.wheels]
            warnings = resolution.warnings
        except AlteredFileError:
            raise
        except IndexUnreadableError as error:
            if url:
                raise
            warnings = (f"passed over an index. {error}",)
        except PrebuiltOpsError as error:  # No index has any of our wheels.
            job.log.write(f"{error}\n")
            warnings = ()
        for warning in warnings:
            job.progress(f"warning: {warning}")

    def yank_of(self, manifest: Manifest) -> Offer | None:
        """Return a yanked wheel with one of these compiled ops, unless that op is still offered."""
        name, own = wheel_name(manifest.target, manifest.revision), _op_hashes(manifest)
        offered = {sha256 for wheel in self.chosen for sha256 in _op_hashes(wheel.manifest)}
        for offer in self._withdrawn:
            is_namesake = offer.link.filename == name
            if offer.candidate.target.kind != manifest.target.kind:
                continue
            try:
                shared = own & _op_hashes(self._download(offer).manifest)
            except (PrebuiltOpsError, FactoryError):  # That may be why it was yanked.
                shared = own if is_namesake else set()
            if (is_namesake and shared == own) or shared - offered:
                return offer
        return None

    def unreplaced_yanks(self) -> list[Offer]:
        kinds = {wheel.manifest.target.kind for wheel in self.chosen}
        return [offer for offer in self._withdrawn if offer.candidate.target.kind not in kinds]

    def _download(self, offer: Offer) -> OpenWheel:
        path = self._folder / offer.link.filename
        if path in self._checked:
            return self._checked[path]
        for link in (*query.supplements_of(self._settings, offer).values(), offer.link):
            if not (self._folder / link.filename).exists():
                self._job.progress(f"downloading {link.filename}")
                (self._folder / link.filename).write_bytes(self._settings.client.download(link))
        wheel = OpenWheel.read(path)
        wheel.reject(contents.problems(wheel))
        self._checked[path] = wheel
        return wheel


def describe_yank(offer: Offer) -> str:
    return f"The index has yanked {offer.candidate.pin}: {query.yank_reason(offer.link)}"


def _op_hashes(manifest: Manifest) -> set[str]:
    return {manifest.hashes.get(path, "") for op in manifest.ops for path in op.files.values()}
