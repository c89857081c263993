"""What the index says of the installed wheel. Only ``doctor --online`` asks."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import PrebuiltOpsError
from ..loading import installed
from ..resolver import query
from ..resolver.installers import Settings
from ..spec import environment
from ..spec.filenames import wheel_name
from ..spec.manifest import Manifest
from ..spec.names import BINARY_PACKAGE
from ..spec.project import repair_command
from ..spec.urls import printable_text
from .finding import Finding


def findings(settings: Settings) -> Iterator[Finding]:
    try:
        portable = installed.find_portable()
        exact = installed.find_in(BINARY_PACKAGE) if portable else installed.find()
        result = query.resolve(settings, environment.current())
    except PrebuiltOpsError as error:
        yield Finding("index", "problem", f"nothing was checked there. {error}")
        return
    for wheel in filter(None, (exact, portable)):
        yield _finding(wheel.manifest, result)


def _finding(manifest: Manifest, result: query.Resolution) -> Finding:
    filename = wheel_name(manifest.version, manifest.target)
    chosen = result.portable if manifest.target.is_portable else result.exact
    name = "portable" if manifest.target.is_portable else "installed"
    links = [offer.link for offer in (chosen, *(offer for offer, _ in result.lost)) if offer]
    own = next((link for link in links if link.filename == filename), None)
    if own and own.yanked is not None:
        fix = repair_command() if chosen else "ask the index's owner for a new revision"
        text = f"the {name} wheel was yanked: {printable_text(own.yanked or 'no reason was given')}"
        return Finding("index", "problem", text, fix)
    if chosen and chosen.candidate.revision > manifest.revision:
        text = f"it has revision {chosen.candidate.revision}; {manifest.revision} is installed"
        return Finding("index", "note", text, repair_command())
    if own:
        return Finding("index", "ok", f"the {name} wheel is its newest revision")
    return Finding("index", "note", f"it does not have the {name} wheel")
