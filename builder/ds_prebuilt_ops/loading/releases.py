"""Tells another release of DeepSpeed from a fork, for a portable wheel that refuses an op."""

from __future__ import annotations

from ..errors import RefusedError
from ..spec import advice
from ..spec.environment import DeepSpeed
from ..spec.fit import public
from ..spec.manifest import Manifest
from ..spec.names import numbers
from . import refusals

_MOST_LISTED = 3


def explain(
    error: RefusedError, manifest: Manifest, name: str, deepspeed: DeepSpeed | None
) -> RefusedError:
    """Put the cause behind it in the place of a changed file or flag, unless this is a fork."""
    if deepspeed is None or error.topic not in ("sources", "lacking"):
        return error
    release = public(deepspeed.version)
    if name in failed_ops(manifest, deepspeed):
        return refusals.failed(manifest, name, release)
    versions = [op for op in manifest.ops if op.name == name]
    if not (versions and manifest.releases):
        return error
    if is_other(manifest, deepspeed):
        # A checkout carries the number of the next release, and a local part.
        is_fork = release != deepspeed.version
        return refusal(manifest, deepspeed, error if is_fork else None)
    if not any(release in map(public, op.releases) for op in versions):
        return refusals.lacking_for_release(manifest, name, release)
    return error


def failed_ops(manifest: Manifest, deepspeed: DeepSpeed | None) -> dict[str, str]:
    return manifest.failed.get(public(deepspeed.version), {}) if deepspeed else {}


def is_other(manifest: Manifest, deepspeed: DeepSpeed) -> bool:
    """Whether the wheel was built from releases, and not from this one."""
    releases = [public(name) for name in manifest.releases]
    return bool(releases) and public(deepspeed.version) not in releases


def refusal(
    manifest: Manifest, deepspeed: DeepSpeed, of_fork: RefusedError | None = None
) -> RefusedError:
    """Say what the wheel has, what is installed, and the two ways out."""
    releases = sorted(manifest.releases, key=numbers)
    has = f"DeepSpeed {', '.join(releases)}"
    if len(releases) > _MOST_LISTED:
        has = f"{len(releases)} releases of DeepSpeed, from {releases[0]} to {releases[-1]}"
    cause = (
        f"the portable wheel, version {manifest.version}, has the ops of {has}, but "
        f"{deepspeed.version} is installed"
    )
    if of_fork:
        of_fork.args = (f"{cause.replace('the', 'The', 1)}. {of_fork}",)
        return of_fork
    fix = advice.for_other_deepspeed(deepspeed.version, nearest(manifest, deepspeed))
    error = RefusedError("release", f"{cause.replace('the', 'The', 1)}.", fix)
    error.brief = cause
    return error


def nearest(manifest: Manifest, deepspeed: DeepSpeed | None) -> str:
    """Name a release that the wheel serves in full: the last before this one, if there is one."""
    whole = [one for one in manifest.releases if not manifest.failed.get(one)]
    releases = sorted(whole or manifest.releases, key=numbers)
    limit = numbers(public(deepspeed.version) if deepspeed else releases[-1])
    earlier = (one for one in reversed(releases) if numbers(public(one)) <= limit)
    return public(next(earlier, releases[0]))
