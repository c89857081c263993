"""What the index says of the installed wheel. Only ``doctor --online`` asks."""

from __future__ import annotations

from collections.abc import Iterator

from ..errors import PrebuiltOpsError
from ..loading import installed
from ..resolver import query
from ..resolver.installers import Settings
from ..spec import environment
from ..spec.filenames import wheel_name
from ..spec.project import repair_command
from .finding import Finding


def findings(settings: Settings) -> Iterator[Finding]:
    try:
        manifest = installed.find().manifest
        result = query.resolve(settings, environment.current())
    except PrebuiltOpsError as error:
        yield Finding("index", "problem", f"nothing was checked there. {error}")
        return
    filename, chosen = wheel_name(manifest.version, manifest.target), result.chosen
    links = [offer.link for offer in (chosen, *(offer for offer, _ in result.lost)) if offer]
    own = next((link for link in links if link.filename == filename), None)
    if own and own.yanked is not None:
        fix = repair_command() if chosen else "ask the index's owner for a new revision"
        text = f"the installed wheel was yanked: {own.yanked or 'no reason was given'}"
        yield Finding("index", "problem", text, fix)
    elif chosen and chosen.candidate.revision > manifest.revision:
        text = f"it has revision {chosen.candidate.revision}; {manifest.revision} is installed"
        yield Finding("index", "note", text, repair_command())
    elif own:
        yield Finding("index", "ok", "the installed wheel is its newest revision")
    else:
        yield Finding("index", "note", "it does not have the installed wheel")
