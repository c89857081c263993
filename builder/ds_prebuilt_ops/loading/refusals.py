"""The errors for a wheel that cannot serve an op, each with its fix.

They are imported only when one is raised, as every job pays for what the loader imports.
"""

from __future__ import annotations

from ..errors import OpUnavailableError
from ..spec import advice
from ..spec.fit import Difference
from ..spec.manifest import Manifest
from ..spec.names import BINARY, BUILD_COMMAND, REPAIR_COMMAND
from ..spec.project import repair_command


def no_wheel() -> OpUnavailableError:
    return OpUnavailableError(
        f"No binary wheel ({BINARY}) is installed. Install the one that fits: {repair_command()}"
    )


def damaged(error: Exception | str) -> OpUnavailableError:
    return OpUnavailableError(
        f"A file of {BINARY} does not load: {error}\nInstall it again: {repair_command()}"
    )


def misfit(manifest: Manifest, found: list[Difference]) -> OpUnavailableError:
    fix = f"Install the one that fits: {repair_command()}"
    if "sources" in found[0].what:
        fix = f"Build one from these sources: {BUILD_COMMAND}"
    elif repair_command() == REPAIR_COMMAND:
        fix += "\n(add --index-url URL unless your installer's settings name the index)"
        fix += f"\nOr, with no index, build it: {BUILD_COMMAND}"
    listed = "".join(f"\n  - {difference}" for difference in found)
    return OpUnavailableError(
        f"The installed wheel, {manifest.version}, was built for another environment:"
        f"{listed}\n{fix}"
    )


def lacking(manifest: Manifest, name: str, builder: str) -> OpUnavailableError:
    if name in manifest.omitted:
        why = f"It was left out: {manifest.omitted[name]}."
    elif any(op.name == name for op in manifest.ops):
        why = f"It has that op for another accelerator, but not for {builder}."
    else:
        why = f"It holds: {', '.join(sorted({op.name for op in manifest.ops}))}."
    fix = "" if name in manifest.omitted else f"\n{advice.for_more(manifest, 'ops', name)}"
    return OpUnavailableError(f"The installed wheel, {manifest.version}, lacks {name}. {why}{fix}")
