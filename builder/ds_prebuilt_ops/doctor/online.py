"""What the index says of the installed wheel. Only ``doctor --online`` asks."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import PrebuiltOpsError
from ..loading import installed, refusals
from ..resolver import query, repair
from ..resolver.installers import Settings
from ..spec import environment
from ..spec.filenames import wheel_name
from ..spec.manifest import Manifest
from ..spec.names import BINARY_PACKAGE, PORTABLE_PACKAGE
from ..spec.project import repair_command
from .finding import Finding


def findings(settings: Settings) -> Iterator[Finding]:
    try:
        wheels = list(filter(None, map(installed.find_in, (BINARY_PACKAGE, PORTABLE_PACKAGE))))
        if not wheels:
            raise refusals.no_wheel()
        result = query.resolve(settings, environment.current())
        result = repair.sparing_own_wheel(result, settings.client)
    except PrebuiltOpsError as error:
        yield Finding("index", "problem", f"nothing was checked there. {error}")
        return
    for wheel in wheels:
        yield _finding(wheel.manifest, result)


def _finding(manifest: Manifest, result: query.Resolution) -> Finding:
    filename = wheel_name(manifest.target, manifest.revision)
    name = manifest.target.kind
    chosen = result.of_kind(name)
    links = [offer.link for offer in (chosen, *(offer for offer, _ in result.lost)) if offer]
    own = next((link for link in links if link.filename == filename), None)
    if own and own.yanked is not None:
        fix = repair_command() if result.chosen else "ask the index's owner for a new revision"
        text = f"the {name} wheel was yanked: {query.yank_reason(own)}"
        return Finding("index", "problem", text, fix)
    if chosen and chosen.candidate.revision > manifest.revision:
        text = f"it has revision {chosen.candidate.revision}; {manifest.revision} is installed"
        return Finding("index", "note", text, repair_command())
    if own:
        return Finding("index", "ok", f"the {name} wheel is its newest revision")
    return Finding("index", "note", f"it does not have the {name} wheel")
