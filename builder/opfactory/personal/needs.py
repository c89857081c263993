"""Decides which wheels an environment ends up with: the exact one, the portable one, or both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..errors import InputError
from ..existing import Existing
from ..job import Job
from . import choice
from .choice import Choice
from .indexes import Indexes
from .order import Order, order_for
from .portable_order import portable_order_for


@dataclass(frozen=True)
class Present:
    """An installed wheel that fits the environment."""

    manifest: Manifest
    may_stay: bool
    is_yanked: bool


@dataclass(frozen=True)
class Needs:
    exact: Order | None
    portable: Order | None
    present: Sequence[Present]

    @classmethod
    def of(
        cls,
        job: Job,
        found: Existing,
        present: Sequence[Present],
        ops: Sequence[str],
        gpu_arch: Sequence[str],
        only_exact: bool,
    ) -> Needs:
        manifests = {one.manifest.target.is_portable: one.manifest for one in present}
        portable = portable_order_for(job, found, manifests.get(True), ops, gpu_arch)
        portable = None if only_exact else portable
        try:
            exact = order_for(job, found, manifests.get(False), ops, gpu_arch)
        except InputError:
            if portable is None:
                raise
            exact = None
        return cls(exact, portable, present)

    @property
    def insists_on_exact(self) -> bool:
        installed = self._installed(portable=False)
        if self.portable is None or installed is None:
            return self.portable is None
        names = {op.name for op in installed.manifest.ops}
        if installed.is_yanked:  # It will be removed, and none of its ops may be lost with it.
            return not names.issubset(self.portable.ops)
        # The loader takes an op from the exact wheel first, so that is the one to keep up to date.
        return not names.isdisjoint(self.portable.ops)

    def reuse(self, job: Job, indexes: Indexes) -> list[Choice]:
        """The portable wheel is taken beside an exact one that lacks some of what is wanted."""
        exact = self._reuse(job, self.exact, indexes)
        installed = self._installed(portable=True)
        # A wheel that merely lies in the cache is not added where the portable one does the job.
        is_optional = exact and exact.is_built_here and installed and not self.insists_on_exact
        needs_repair = installed and not installed.may_stay
        if exact and not (_lacks_some(exact) or is_optional or needs_repair):
            return [exact]
        portable = self._reuse(job, self.portable, indexes)
        if portable and is_optional and not _lacks_some(portable):
            return [portable]
        return [one for one in (exact, portable) if one]

    def complete(self, job: Job, indexes: Indexes, reused: list[Choice]) -> list[Choice]:
        """Build what is still missing."""
        exact = next((one for one in reused if not one.manifest.target.is_portable), None)
        if exact is None and (self.insists_on_exact or not reused):
            portable = None if self.insists_on_exact else self.portable
            return [choice.build(job, self.exact, portable, indexes), *reused]
        # The ops of a yanked portable wheel must come from somewhere else.
        if self._portable_is_yanked and exact and reused == [exact] and _lacks_some(exact):
            built = choice.build(job, self.exact, self.portable, indexes)
            return [exact, built] if built.manifest.target.is_portable else [built]
        return reused

    @property
    def _portable_is_yanked(self) -> bool:
        installed = self._installed(portable=True)
        return installed is not None and installed.is_yanked

    def _installed(self, portable: bool) -> Present | None:
        alike = (one for one in self.present if one.manifest.target.is_portable == portable)
        return next(alike, None)

    def _reuse(self, job: Job, order: Order | None, indexes: Indexes) -> Choice | None:
        if order is None:
            return None
        installed = self._installed(order.cell.is_portable)
        intact = installed.manifest if installed and installed.may_stay else None
        return choice.reuse(job, order, intact, indexes)


def _lacks_some(chosen: Choice) -> bool:
    return bool(chosen.order.lacking(chosen.manifest, chosen.order.cell.ops))
