"""Chooses the releases that a run builds for, and afterwards records them in the lock file."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from .. import matrix
from ..cache.lockfile import Lock, RangeReleases
from ..cell import PlannedCell
from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import FactoryError
from ..index import StaticIndex
from ..index.pages import PACKAGES
from ..index.releases import releases
from ..index.store import FolderStore
from ..job import Job
from ..matrix.ranges import by_project, filled
from ..published import History


@dataclass(frozen=True)
class Upgrade:
    before: RangeReleases
    """What the matrix's ranges stand for, by the lock file and the recipes."""
    after: RangeReleases
    """What they stand for in this run."""

    @property
    def added(self) -> dict[str, set[str]]:
        before = by_project(self.before)
        return {name: found - before[name] for name, found in by_project(self.after).items()}

    def record(
        self, lock: Lock, done: Collection[PlannedCell], failed: Collection[PlannedCell]
    ) -> None:
        """A new release whose cells all failed stays out, so that other runs work as before."""
        if failed and not done:
            return
        good, bad, added = _releases_of(done), _releases_of(failed), self.added
        kept = {
            project: found - (added[project] & (bad[project] - good[project]))
            for project, found in by_project(self.after).items()
        }
        try:
            lock.record_releases(filled(self.after, kept))
        except OSError as error:
            raise FactoryError(
                f"cannot record the releases in {lock.path}: {error.strerror}. Make its folder "
                "writable, and run this again."
            ) from error


def prepare(job: Job, path: Path, index: Path | None, asks_pip: bool) -> Upgrade:
    """No release in a range leaves the lock file or the index, as jobs may be using it.

    An index is ahead of the lock file if a run was killed in between, or had another copy of it.
    """
    before = matrix.read_ranges(path, job.recipes, job.lock.releases)
    found = by_project(job.lock.releases if asks_pip else before)
    for project in before if asks_pip else ():
        found[project] |= _offered(job, project)
    if "deepspeed" in before and index and (index / PACKAGES).is_dir():
        found["deepspeed"] |= History(StaticIndex(FolderStore.open(index))).portable_releases()
    return Upgrade(before, filled(before, found))


def _offered(job: Job, project: str) -> set[str]:
    """The recipes start at the oldest release that the factory can build."""
    known = job.recipes.torch_releases if project == "torch" else job.recipes.deepspeed.releases
    oldest = min(map(numbers, known))
    return {str(version) for version in releases(job, project) if version.release >= oldest}


def _releases_of(cells: Iterable[PlannedCell]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {"deepspeed": set(), "torch": set()}
    for cell in cells:
        found["deepspeed"].update(cell.releases)
        found["torch"].add(cell.torch)
    return found
