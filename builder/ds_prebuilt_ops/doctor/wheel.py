"""Findings about the installed wheels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..errors import PrebuiltOpsError
from ..loading import installed, refusals, sources
from ..loading.installed import InstalledWheel
from ..resolver.rank import describe
from ..spec import advice
from ..spec.environment import Environment
from ..spec.names import ANY, BINARY_PACKAGE, BUILD_COMMAND, PORTABLE_PACKAGE
from ..spec.project import repair_command
from .finding import Finding


def findings(here: Environment) -> Iterator[Finding]:
    exact, portable = (_of(package, here) for package in (BINARY_PACKAGE, PORTABLE_PACKAGE))
    if portable and all(one.level == "ok" for one in portable):
        # As after an upgrade of torch. Jobs go on with the portable ops.
        exact = [_as_note(one) if one.topic == "wheel" else one for one in exact]
    yield from [*exact, *portable] or [Finding("wheel", "problem", str(refusals.no_wheel()))]


def _of(package: str, here: Environment) -> list[Finding]:
    try:
        found = installed.find_in(package)
    except PrebuiltOpsError as error:
        return [Finding("wheel", "problem", str(error))]
    return [_fit(found, here), _files(found)] if found else []


def _as_note(finding: Finding) -> Finding:
    if finding.level == "ok":
        return finding
    return replace(finding, level="note", text=f"the exact wheel is not used: {finding.text}")


def _fit(wheel: InstalledWheel, here: Environment) -> Finding:
    target, version = wheel.manifest.target, wheel.manifest.version
    for name in ("torch", "deepspeed"):
        if getattr(here, name) is None:
            fix = f"install {name} {getattr(target, name)}".removesuffix(f" {ANY}")
            return Finding("wheel", "problem", f"{name} is not installed", fix)
    found = sources.wheel_differences(wheel.manifest, here)
    if any("torch" in one.what for one in found) and (stray := advice.for_stray_torch(here)):
        return Finding("wheel", "problem", "; ".join([*map(str, found), stray[0]]), stray[1])
    if found:
        fix = BUILD_COMMAND if "sources" in found[0].what else repair_command()
        return Finding("wheel", "problem", "; ".join(map(str, found)), fix)
    return Finding(
        "wheel", "ok", f"the {target.kind} wheel, version {version}, fits {describe(here)}"
    )


def _files(wheel: InstalledWheel) -> Finding:
    damaged = wheel.damaged_files()
    if damaged:
        return Finding(
            "files", "problem", f"damaged or missing: {', '.join(damaged)}", repair_command()
        )
    return Finding("files", "ok", f"all {len(wheel.manifest.hashes)} match their hashes")
