"""Findings about the installed wheels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import PrebuiltOpsError
from ..loading import choice, installed, refusals, sources
from ..loading.installed import InstalledWheel
from ..resolver.rank import describe
from ..spec import advice
from ..spec.environment import Environment
from ..spec.names import BINARY_PACKAGE, BUILD_COMMAND, PORTABLE_PACKAGE
from ..spec.project import repair_command
from .activation import findings as activation  # noqa: F401  It was released under this name.
from .config import job_accelerator
from .finding import Finding


def examine(here: Environment) -> tuple[list[Finding], list[InstalledWheel]]:
    """Also return the wheels that are of use, each with the ops that it serves."""
    findings, exact = _usable(BINARY_PACKAGE, here)
    of_portable, portable = _usable(PORTABLE_PACKAGE, here)
    if portable and not exact:  # As after an upgrade of torch. Jobs go on with the portable ops.
        findings = [_as_note(one) if one.topic == "wheel" else one for one in findings]
    findings += of_portable
    if portable:
        accelerator = job_accelerator(here)
        portable = choice.only(portable, lambda op: accelerator in op.accelerators)
        has_gpu_ops = any(op.gpu_arch for op in portable.manifest.ops)
        portable = choice.with_a_builder(portable, here.deepspeed)
        if accelerator == "cuda" and not (exact or has_gpu_ops):
            text = "the portable wheel has no GPU op, so FusedAdam and its kin will be refused"
            findings.append(Finding("ops", "note", text, BUILD_COMMAND))
    serving = choice.share_out(exact, portable, here.deepspeed)
    for one in serving:
        findings += op_sources(one, here)
    if portable:
        findings += _portable_refusals(portable, serving, here)
    for one in serving:
        findings += ops(one)
    return findings or [Finding("wheel", "problem", str(refusals.no_wheel()))], serving


def _usable(package: str, here: Environment) -> tuple[list[Finding], InstalledWheel | None]:
    try:
        found = installed.find_in(package)
    except PrebuiltOpsError as error:
        return [Finding("wheel", "problem", str(error))], None
    findings = [fit(found, here), files(found)] if found else []
    return findings, found if all(one.level == "ok" for one in findings) else None


def _as_note(finding: Finding) -> Finding:
    if finding.level == "ok":
        return finding
    return replace(finding, level="note", text=f"the exact wheel is not used: {finding.text}")


def _portable_refusals(
    portable: InstalledWheel, serving: list[InstalledWheel], here: Environment
) -> Iterator[Finding]:
    """Name the ops that this DeepSpeed has, with sources that the wheel has no version for."""
    assert here.deepspeed
    served = {op.name for one in serving for op in one.manifest.ops}
    refused: dict[Path, list[str]] = {}
    for op in {op.builder: op for op in portable.manifest.ops if op.name not in served}.values():
        if path := choice.nearest_change(portable, op.builder, here.deepspeed):
            refused.setdefault(path, []).append(op.name)
    for path, names in refused.items():
        yield _refused(names, path)
    if not served and not refused:
        yield Finding("sources", "problem", "the wheel has no op for this DeepSpeed", BUILD_COMMAND)


def _refused(names: list[str], path: Path) -> Finding:
    text = f"{', '.join(dict.fromkeys(names))} will be refused: {path} is new or changed"
    return Finding("sources", "problem", text, BUILD_COMMAND)


def fit(wheel: InstalledWheel, here: Environment) -> Finding:
    target, version = wheel.manifest.target, wheel.manifest.version
    for name, package, wanted in (
        ("torch", here.torch, target.torch),
        ("deepspeed", here.deepspeed, target.deepspeed),
    ):
        if package is None:
            fix = f"install {name}" if target.is_portable else f"install {name} {wanted}"
            return Finding("wheel", "problem", f"{name} is not installed", fix)
    found = sources.wheel_differences(wheel.manifest, here)
    if any("torch" in one.what for one in found) and (stray := advice.for_stray_torch(here)):
        return Finding("wheel", "problem", "; ".join([*map(str, found), stray[0]]), stray[1])
    if found:
        fix = BUILD_COMMAND if "sources" in found[0].what else repair_command()
        return Finding("wheel", "problem", "; ".join(map(str, found)), fix)
    name = f"the portable wheel, revision {version}," if target.is_portable else str(version)
    return Finding("wheel", "ok", f"{name} fits {describe(here)}")


def files(wheel: InstalledWheel) -> Finding:
    damaged = wheel.damaged_files()
    if damaged:
        return Finding(
            "files", "problem", f"damaged or missing: {', '.join(damaged)}", repair_command()
        )
    return Finding("files", "ok", f"all {len(wheel.manifest.hashes)} match their hashes")


def op_sources(wheel: InstalledWheel, here: Environment) -> Iterator[Finding]:
    for path, names in sources.refused_ops(wheel.manifest, here.deepspeed).items():
        yield _refused(names, path)
    if sources.has_other_builders(wheel.manifest, here.deepspeed):
        text = (
            "this DeepSpeed's op_builder is not one that the portable wheel was built with. An op "
            "whose flags differ will be refused, which `ds-prebuilt-ops selftest` shows"
            if wheel.manifest.target.is_portable
            else "this DeepSpeed's op_builder was changed, and the wheel has the unchanged "
            "one's flags"
        )
        yield Finding("sources", "note", text, BUILD_COMMAND)


def ops(wheel: InstalledWheel) -> Iterator[Finding]:
    """One finding for each kind of code, so that thirty ops still fit on a screen."""
    groups: dict[str, list[str]] = {}
    for op in wheel.manifest.ops:
        best = wheel.best_instruction_set(op)
        if best is None:
            yield Finding(
                "ops", "note", f"{op.name} needs {' or '.join(op.files)}, which this CPU lacks"
            )
        else:
            groups.setdefault(f"GPU {' '.join(op.gpu_arch)}" if op.gpu_arch else best, []).append(
                op.name
            )
    kind = "portable, " if wheel.manifest.target.is_portable else ""
    for code, names in groups.items():
        yield Finding("ops", "ok", f"{kind}{code}: {', '.join(dict.fromkeys(names))}")
