"""The errors for a wheel that cannot serve an op, each with its fix.

They are imported only when one is raised, as every job pays for what the loader imports.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import OpUnavailableError, PrebuiltOpsError
from ..spec import advice, environment
from ..spec.environment import DeepSpeed
from ..spec.fit import Difference
from ..spec.manifest import Manifest, Op
from ..spec.names import BINARY, BUILD_COMMAND, REPAIR_COMMAND
from ..spec.project import repair_command

if TYPE_CHECKING:
    from .installed import InstalledWheel


def no_wheel() -> OpUnavailableError:
    return OpUnavailableError(
        f"No binary wheel ({BINARY}) is installed. Install the one that fits: {repair_command()}"
    )


def damaged(error: Exception | str) -> OpUnavailableError:
    return OpUnavailableError(
        f"A file of the wheel does not load: {error}\nInstall it again: {repair_command()}"
    )


def misfit(manifest: Manifest, found: list[Difference]) -> OpUnavailableError:
    fix = f"Install the one that fits: {repair_command()}"
    stray = advice.for_stray_torch(environment.current())
    if stray and any("torch" in one.what for one in found):
        fix = f"But {stray[0]}. Run: {stray[1]}"
    elif "sources" in found[0].what:
        fix = f"Build one from these sources: {BUILD_COMMAND}"
    elif repair_command() == REPAIR_COMMAND:
        fix += "\n(add --index-url URL unless your installer's settings name the index)"
        fix += f"\nOr, with no index, build it: {BUILD_COMMAND}"
    listed = "".join(f"\n  - {difference}" for difference in found)
    return OpUnavailableError(
        f"{_name(manifest)} was built for another environment:{listed}\n{fix}"
    )


def lacking(manifest: Manifest, name: str, builder: str) -> OpUnavailableError:
    if name in manifest.omitted:
        why = f"It was left out: {manifest.omitted[name]}."
    elif any(op.name == name for op in manifest.ops):
        why = f"It has that op for another accelerator, but not for {builder}."
    else:
        why = f"It holds: {', '.join(sorted({op.name for op in manifest.ops}))}."
    is_hopeless = name in manifest.omitted and not manifest.target.is_portable
    fix = "" if is_hopeless else f"\n{advice.for_more(manifest, 'ops', name)}"
    return OpUnavailableError(f"{_name(manifest)} lacks {name}. {why}{fix}")


def changed(name: str, path: Path) -> OpUnavailableError:
    return OpUnavailableError(
        f"{path} is not the file that the wheel's {name} was compiled from, so that "
        f"would compute something else. Build it from your sources: {BUILD_COMMAND}"
    )


def other_flags(op: Op, flags: list[str]) -> OpUnavailableError:
    return OpUnavailableError(
        f"The builder of {op.name} asks for: {' '.join(flags)}\nThe portable wheel has it with: "
        f"{' '.join(op.flags)}\nBuild it as yours asks: {BUILD_COMMAND}"
    )


def unserved(
    name: str,
    builder: str,
    exact: InstalledWheel | None,
    portable: InstalledWheel | None,
    problems: list[PrebuiltOpsError],
    deepspeed: DeepSpeed | None,
) -> OpUnavailableError:
    """Give each installed wheel's reason."""
    from . import choice

    reasons = [*problems, *([lacking(exact.manifest, name, builder)] if exact else [])]
    if portable and deepspeed and (path := choice.nearest_change(portable, builder, deepspeed)):
        reasons.append(changed(name, path))
    elif portable and any(op.builder == builder for op in portable.manifest.ops):
        text = "It has to come from the same build as gds, which the portable wheel lacks."
        reasons.append(OpUnavailableError(f"The portable wheel's {name} is not used. {text}"))
    elif portable and not exact:
        reasons.append(lacking(portable.manifest, name, builder))
    return OpUnavailableError("\n".join(map(str, reasons)))


def _name(manifest: Manifest) -> str:
    kind = "portable" if manifest.target.is_portable else "installed"
    return f"The {kind} wheel, {manifest.version},"
