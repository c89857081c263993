"""Resolves against the wheels that an index holds right now."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .. import __version__
from ..errors import IndexUnreadableError, PrebuiltOpsError
from ..spec.environment import Environment
from ..spec.filenames import supplement_names
from ..spec.fit import Difference, Target
from ..spec.flavour import CPU
from ..spec.manifest import Manifest, from_fields
from ..spec.names import (
    ANY,
    BINARY,
    CELL_LINE,
    LOADER,
    PERSONAL,
    PORTABLE,
    PORTABLE_PACKAGE,
    RELEASES_LINE,
    SUPPLEMENT,
    BinaryVersion,
    numbers,
)
from ..spec.urls import printable_text, redact
from . import rank
from .installers import Settings
from .rank import Candidate
from .simple import Client, Link, project_page

_FILENAME = re.compile(
    rf"{BINARY.replace('-', '_')}-([^-]+)-cp3(\d+)-cp3\d+-manylinux_(\d+)_(\d+)_(\w+)\.whl"
)
_PORTABLE = re.compile(rf"{PORTABLE_PACKAGE}-(\d+)-cp3\d+-abi3-manylinux_(\d+)_(\d+)_(\w+)\.whl")
_LOADER_WHEEL = re.compile(rf"{LOADER.replace('-', '_')}-([\d.]+)-py3-none-any\.whl")
_ANY_REVISION = "Leave out --revision, to take the newest that is not yanked."
# Every Python and machine has a wheel of the same version.
_parse_version = functools.cache(BinaryVersion.parse)


@dataclass(frozen=True)
class Offer:
    link: Link
    candidate: Candidate
    """As far as its file name tells."""


@dataclass(frozen=True)
class Resolution:
    environment: Environment
    chosen: Offer | None
    """The exact wheel that fits, or else the portable one."""
    loader: str
    """The loader to install with it; if the index has none, the oldest version that will do."""
    lost: list[tuple[Offer, str]]
    """Every other wheel, with the reason."""
    problem: str
    """Why nothing was chosen, and what to do."""
    loader_link: Link | None = None
    warnings: tuple[str, ...] = ()
    portable: Offer | None = None

    @property
    def exact(self) -> Offer | None:
        return None if self.chosen is self.portable else self.chosen

    @property
    def wheels(self) -> list[Offer]:
        return [offer for offer in (self.exact, self.portable) if offer]

    def of_kind(self, kind: str) -> Offer | None:
        return next((one for one in self.wheels if one.candidate.target.kind == kind), None)

    @property
    def withdrawn(self) -> list[Offer]:
        """The yanked wheels that fit, and were not asked for by their revision."""
        yanked = (offer for offer, _ in self.lost if offer.link.yanked is not None)
        return [offer for offer in yanked if not rank.misfit(offer.candidate, self.environment)]

    @property
    def pins(self) -> list[str]:
        loader = f"{LOADER}{'==' if self.loader_link else '>='}{self.loader}"
        return [loader, *(offer.candidate.pin for offer in self.wheels)] if self.chosen else []


def resolve(
    settings: Settings, environment: Environment, revision: int | None = None
) -> Resolution:
    """Choose the best exact wheel, and the best portable one.

    Naming a revision admits a yanked one, as an exact pin does. It is the exact wheel's revision
    where one is on offer, and else the portable wheel's.
    """
    failures: list[Exception] = []
    offers = _offers(settings, failures)
    offers.sort(key=lambda offer: rank.preference(offer.candidate), reverse=True)
    best: dict[str, Offer] = {}
    needs, lost, misfits, passed_over = [], [], [], []
    has_exact = False  # They all come before the portable ones.
    for offer in offers:
        candidate, kind = offer.candidate, offer.candidate.target.distribution
        found = rank.misfit(candidate, environment)
        reason = _not_wanted(offer, None if kind == PORTABLE and has_exact else revision)
        if not (found or reason or kind in best):
            # The file name leaves out torch's commit and ABI, so only the best need a closer look.
            candidate, oldest = read_details(settings.client, offer)
            found = rank.misfit(candidate, environment)
            if not found and (release := _lacked_release(settings.client, offer, environment)):
                found = [release]
            if not found:
                best[kind] = offer
                needs.append(oldest)
                has_exact |= kind == BINARY
                continue
        has_exact |= kind == BINARY and not found and offer.link.yanked is None
        if found:
            misfits.append((candidate, found))
        elif reason:
            passed_over.append(f"\n  {candidate.version}: {reason}")
        lost.append(
            (offer, "; ".join(map(str, found)) or reason or "it fits, but the choice is newer")
        )

    if revision is not None and has_exact and BINARY not in best:
        best.clear()  # That very wheel was asked for.
    chosen, problem = best.get(BINARY) or best.get(PORTABLE), ""
    if chosen is None and passed_over:
        fix = "Ask the index's owner for a new revision." if revision is None else _ANY_REVISION
        listed = "".join(passed_over)
        problem = f"These wheels fit, but none can be taken:{listed}\nNothing was changed. {fix}"
    elif chosen is None:
        problem = rank.explain_misses(misfits, environment)
    oldest = max(needs, key=numbers, default=__version__)
    loaders = _loaders(settings, oldest) if chosen else {}
    loader = max(loaders or [oldest], key=numbers)
    warnings = tuple(f"passed over an index. {failure}" for failure in failures)
    return Resolution(
        environment,
        chosen,
        loader,
        lost,
        problem,
        loaders.get(loader),
        warnings,
        best.get(PORTABLE),
    )


def _lacked_release(client: Client, offer: Offer, environment: Environment) -> Difference | None:
    """Only its sources tell whether a portable wheel serves a release that it does not name."""
    here, target = environment.deepspeed, offer.candidate.target
    if not (target.is_portable and here):
        return None
    releases = sorted(read_releases(client, offer.link), key=numbers)
    if here.version in releases or not releases:
        return None
    if here.folder:  # A described DeepSpeed has no sources.
        from ..loading import sources

        ops = Manifest.loads(_member(client.download(offer.link), target.manifest_path)).ops
        if not all(sources.changed_file(op, target, here) for op in ops):
            return None
    some = f"one of {len(releases)} releases from {releases[0]} to {releases[-1]}"
    return Difference("DeepSpeed", some if releases[3:] else " or ".join(releases), here.version)


def yank_reason(link: Link) -> str:
    return printable_text(link.yanked or "no reason was given")


def offer_of(link: Link) -> Offer | None:
    if (match := _PORTABLE.fullmatch(link.filename)) and int(match[1]) != PERSONAL:
        target = Target(ANY, ANY, ANY, CPU, arch=match[4], glibc=f"{match[2]}.{match[3]}")
        return Offer(link, Candidate(target, int(match[1])))
    match = _FILENAME.fullmatch(link.filename)
    version = _parse_version(match[1]) if match else None
    if match is None or version is None or version.revision == PERSONAL:
        return None
    target = Target(
        deepspeed=version.deepspeed,
        python=f"3.{match[2]}",
        torch=version.torch,
        cuda=version.cuda,
        arch=match[5],
        glibc=f"{match[3]}.{match[4]}",
        torch_fingerprint=version.build or None,
        deepspeed_fingerprint=version.fork or None,
        deepspeed_is_release=not version.fork,
    )
    return Offer(link, Candidate(target, version.revision))


def read_details(client: Client, offer: Offer) -> tuple[Candidate, str]:
    """Return the candidate in full, and the oldest loader that it needs, from its metadata."""
    with _metadata(client, offer.link) as text:
        target = json.loads(text.partition(f"\n{CELL_LINE}")[2].partition("\n")[0])
        loader = re.findall(rf"Requires-Dist: {LOADER} ?>=(\S+)", text)[0]
        return Candidate(from_fields(Target, target), offer.candidate.revision), loader


def read_releases(client: Client, link: Link) -> list[str]:
    """Name the releases of DeepSpeed that a portable wheel was built from."""
    with _metadata(client, link) as text:
        return text.partition(RELEASES_LINE)[2].partition("\n")[0].split()


def supplements_of(settings: Settings, offer: Offer) -> dict[str, Link]:
    """Return the files that a portable wheel requires beside itself, by their pins."""
    if not offer.candidate.target.is_portable:
        return {}
    with _metadata(settings.client, offer.link) as text:
        required = re.findall(rf"(?m)^Requires-Dist: ({SUPPLEMENT}-\d+)==([\d.]+)", text)
    found = {}
    names = supplement_names(offer.candidate.target, [version for _, version in required])
    for (project, version), name in zip(required, names):
        link = next((one for one in _links(settings, project) if one.filename == name), None)
        if link is None:
            raise IndexUnreadableError(
                f"{offer.link.filename} requires {name}, which the index lacks. Nothing was "
                "changed. Ask its owner to publish that wheel again."
            )
        found[f"{project}=={version}"] = link
    return found


@contextlib.contextmanager
def _metadata(client: Client, link: Link) -> Iterator[str]:
    data = client.download_metadata(link) if link.has_metadata else client.download(link)
    try:
        yield (data if link.has_metadata else _member(data, "-info/METADATA")).decode()
    except Exception as error:  # Each layer of a damaged archive has errors of its own.
        raise IndexUnreadableError(
            f"{redact(link.url)} is damaged, or not from opfactory. Ask its owner to yank it."
        ) from error


def _member(wheel: bytes, suffix: str) -> bytes:
    import zipfile

    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith(suffix)))


def _links(settings: Settings, project: str, failures: list[Exception] | None = None) -> list[Link]:
    """As pip and uv do, pass over a place that is down or refuses."""
    client, links = settings.client, []
    pages = [project_page(index, project) for index in settings.indexes]
    for page in (*pages, *settings.find_links):
        try:
            links += client.links(page)
        except IndexUnreadableError as error:
            if failures is not None:
                failures.append(error)
    return links


def _loaders(settings: Settings, oldest: str) -> dict[str, Link]:
    """Return each version of the plain loader that can be installed from there, and will do."""
    links = (link for link in reversed(_links(settings, LOADER)) if link.yanked is None)
    offered = {
        match[1]: link for link in links if (match := _LOADER_WHEEL.fullmatch(link.filename))
    }
    return {name: link for name, link in offered.items() if numbers(name) >= numbers(oldest)}


def _offers(settings: Settings, failures: list[Exception]) -> list[Offer]:
    links = reversed([*_links(settings, BINARY, failures), *_links(settings, PORTABLE)])
    offers = {link.filename: offer for link in links if (offer := offer_of(link))}
    if not offers and failures:
        raise IndexUnreadableError("\n".join(map(str, failures)))
    if not offers:
        places = ", ".join(map(redact, [*settings.indexes, *settings.find_links]))
        looked = f"No wheel of prebuilt ops is at {places}." if places else "No index is set."
        raise PrebuiltOpsError(
            f"{looked} Name your team's index with --index-url URL; it ends in /simple."
        )
    return list(offers.values())


def _not_wanted(offer: Offer, revision: int | None) -> str:
    if revision is not None:
        return "" if offer.candidate.revision == revision else f"revision {revision} was asked for"
    yanked = offer.link.yanked
    return "" if yanked is None else f"yanked{f' ({printable_text(yanked)})' if yanked else ''}"
