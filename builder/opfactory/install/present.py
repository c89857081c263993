"""The wheels that an environment has, and that fit it."""

from __future__ import annotations

from dataclasses import dataclass

from ..ds_prebuilt_ops.loading import sources
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..existing import Existing
from . import target
from .offers import Offers


@dataclass(frozen=True)
class Present:
    manifest: Manifest
    flaw: str
    """``yanked``, ``damaged`` or nothing. One with a flaw cannot stay."""


def by_kind(found: Existing, offers: Offers) -> dict[str, Present]:
    present = {}
    for wheel in target.installed_wheels(found):
        manifest = wheel.manifest
        if not sources.wheel_differences(manifest, found.environment):
            flaw = "" if target.is_intact(wheel) else "damaged"
            flaw = "yanked" if offers.yank_of(manifest) else flaw
            present[manifest.target.kind] = Present(manifest, flaw)
    return present
