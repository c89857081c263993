"""The ``Requires-Dist`` lines through which the bare name brings ops, and limits DeepSpeed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .names import MACHINES, PORTABLE, numbers, supplement_name

EXTRA = "deepspeed"
"""Those on which a Linux job with no wheel stops. Anywhere else, the loader steps aside."""


@dataclass(frozen=True)
class PortableOffer:
    """The portable wheel that an index offers for one machine type."""

    arch: str
    revision: int
    releases: list[str]
    """Those of DeepSpeed that it serves in full."""


def of_metapackage(offers: Sequence[PortableOffer]) -> list[str]:
    """A machine type with no offer requires another's revision, so that an install there fails."""
    newest = max(offers, key=lambda offer: offer.revision)
    chosen = dict.fromkeys(MACHINES, newest) | {offer.arch: offer for offer in offers}
    # Not ==, for which pip would take a yanked wheel.
    wheels = {
        machine: f"{PORTABLE}>={chosen[machine].revision},<{chosen[machine].revision + 1}"
        for machine in MACHINES
    }
    lines = [on_linux(wheel, machines) for wheel, machines in _grouped(wheels).items()]

    # The first machine type's releases also hold where there are no ops, so a lock has no more.
    usual, *others = _grouped({one: _specifier(chosen[one].releases) for one in MACHINES}).items()
    apart = {machine: specifier for specifier, machines in others for machine in machines}
    lines.append(_extra(usual[0], *(f'platform_machine != "{machine}"' for machine in apart)))
    return lines + [_extra(apart[one], f'platform_machine == "{one}"') for one in apart]


def of_supplements(arch: str, versions: Sequence[str]) -> list[str]:
    """With a marker, since a lock takes one wheel's requirements for those of all machine types."""
    numbered = enumerate(versions, 1)
    return [on_linux(f"{supplement_name(number)}=={one}", [arch]) for number, one in numbered]


def on_linux(requirement: str, machines: Iterable[str] = MACHINES) -> str:
    either = " or ".join(f'platform_machine == "{machine}"' for machine in machines)
    return f'{requirement}; sys_platform == "linux" and ({either})'


def deepspeed(releases: Collection[str]) -> str:
    """The extra's line. With no releases, nothing satisfies it.

    Every file of the loader has one: a solver would settle for a version that lacks the extra.
    """
    return _extra(_specifier(releases))


def _extra(specifier: str, *markers: str) -> str:
    marker = " and ".join([*markers, f'extra == "{EXTRA}"'])
    return f"deepspeed{specifier}; {marker}"


def _specifier(releases: Collection[str]) -> str:
    """PEP 440 has no "or", so this is a range with the gaps taken out."""
    if not releases:
        return "<0"
    first, last = min(releases, key=numbers), max(releases, key=numbers)
    if first == last:
        return f"=={first}"
    gaps = sorted(_gaps({numbers(release) for release in releases}, ()), key=numbers)
    return ",".join([f">={first}", f"<={last}", *(f"!={gap}" for gap in gaps)])


def _gaps(served: set[tuple[int, ...]], prefix: tuple[int, ...]) -> Iterator[str]:
    """A series may yet get a backport, so each digit counts, and the number after its newest."""
    depth = len(prefix)
    taken = {one[depth] for one in served if one[:depth] == prefix and one[depth:]}
    lowest, highest = min(served)[: depth + 1], max(served)[: depth + 1]
    for number in range(max(10, max(taken) + 2) if taken else 0):
        version = (*prefix, number)
        if number in taken:
            yield from _gaps(served, version)
        elif lowest < version < highest:
            yield ".".join(map(str, version)) + (".*" if depth < 2 else "")


def _grouped(by_machine: Mapping[str, str]) -> dict[str, list[str]]:
    """One line for all machine types that agree, since a solver forks for each line."""
    groups: dict[str, list[str]] = {}
    for machine, value in by_machine.items():
        groups.setdefault(value, []).append(machine)
    return groups
