"""Findings about the installed wheels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ..errors import PrebuiltOpsError
from ..loading import installed, refusals, releases, sources
from ..loading.installed import InstalledWheel
from ..resolver.rank import describe
from ..spec import advice
from ..spec.environment import Environment
from ..spec.names import ANY, BINARY_PACKAGE, BUILD_COMMAND, PORTABLE_PACKAGE
from ..spec.project import repair_command
from .finding import Finding


def findings(here: Environment) -> Iterator[Finding]:
    if here.torch is None or here.deepspeed is None:
        yield _of_what_is_absent(here)
        return
    exact, portable = (_of(package, here) for package in (BINARY_PACKAGE, PORTABLE_PACKAGE))
    if portable and all(one.level == "ok" for one in portable):
        # As after an upgrade of torch. Jobs go on with the portable ops.
        exact = [_as_note(one) if one.topic == "wheel" else one for one in exact]
    no_wheel = Finding("wheel", "problem", refusals.NO_WHEEL, repair_command())
    yield from [*exact, *portable] or [no_wheel]


def _of_what_is_absent(here: Environment) -> Finding:
    """Advise the version that an installed wheel is for."""
    torch, deepspeed = ANY, "latest"
    for package in (PORTABLE_PACKAGE, BINARY_PACKAGE):
        with contextlib.suppress(PrebuiltOpsError):
            if wheel := installed.find_in(package):
                manifest = wheel.manifest
                torch = manifest.target.torch
                if not manifest.target.is_portable:
                    deepspeed = manifest.target.deepspeed
                elif manifest.releases:
                    deepspeed = releases.nearest(manifest, None)
    if here.torch is None:
        fix = f"install torch {torch}".removesuffix(f" {ANY}")
        return Finding("wheel", "problem", "torch is not installed", fix)
    fix = advice.for_no_deepspeed(deepspeed)
    return Finding("wheel", "problem", "DeepSpeed is not installed", fix)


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
    found = sources.wheel_differences(wheel.manifest, here)
    if any("torch" in one.what for one in found) and (stray := advice.for_stray_torch(here)):
        return Finding("wheel", "problem", "; ".join([*map(str, found), stray[0]]), stray[1])
    if found:
        fix = BUILD_COMMAND if "sources" in found[0].what else repair_command()
        if here.deepspeed and refusals.is_only_for_other_deepspeed(wheel.manifest, found):
            fix = advice.for_other_deepspeed(here.deepspeed.version, target.deepspeed)
        return Finding("wheel", "problem", "; ".join(map(str, found)), fix)
    stack = describe(here)
    if here.deepspeed and releases.is_other(wheel.manifest, here.deepspeed):
        stack = stack.partition(", ")[2]  # The findings about its ops say what it has for that.
    return Finding("wheel", "ok", f"the {target.kind} wheel, version {version}, fits {stack}")


def _files(wheel: InstalledWheel) -> Finding:
    damaged = wheel.damaged_files()
    if damaged:
        return Finding(
            "files", "problem", f"damaged or missing: {', '.join(damaged)}", repair_command()
        )
    return Finding("files", "ok", f"all {len(wheel.manifest.hashes)} match their hashes")
