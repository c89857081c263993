"""Tells whether a job here would compile or hang. Imports neither torch nor DeepSpeed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import patches
from ..loading.installed import InstalledWheel
from ..resolver import installers
from ..spec import environment
from ..spec.names import BUILD_COMMAND, REPAIR_COMMAND
from . import activation, compilation, config, foreign_ops, gpus, patches_off, shared_memory, wheel
from .finding import Finding

__all__ = ["Finding", "examine"]


def examine(config_file: Path | None = None) -> list[Finding]:
    settings = config.read(config_file) if config_file else None
    return [_with_a_fix_that_works(finding) for finding in _findings(settings)]


def _with_a_fix_that_works(finding: Finding) -> Finding:
    """The loader's own command needs an index, in the settings of the environment's installer."""
    if REPAIR_COMMAND not in finding.text + finding.fix or _has_index():
        return finding
    text, fix = (one.replace(REPAIR_COMMAND, BUILD_COMMAND) for one in (finding.text, finding.fix))
    return replace(finding, text=text, fix=fix)


def _has_index() -> bool:
    settings = installers.detect().settings()
    return bool(settings.indexes or settings.find_links)


def _as_one(wheels: list[InstalledWheel]) -> InstalledWheel:
    """Most findings ask only whether an op is prebuilt."""
    ops = [op for one in wheels for op in one.manifest.ops]
    return replace(wheels[0], manifest=replace(wheels[0].manifest, ops=ops))


def _findings(settings: config.Config | None) -> Iterator[Finding]:
    here = environment.current()
    yield from activation.findings()
    yield from patches_off.findings()
    yield from activation.surroundings()
    findings, serving = wheel.examine(here)
    yield from findings
    usable = _as_one(serving) if serving else None
    for_triton = usable if patches.is_on("triton_helper") else None
    if usable:
        yield from shared_memory.findings(usable, here)
    yield from foreign_ops.findings(usable, here)
    if settings is not None:
        yield from config.findings(settings, usable, here)
        yield from compilation.torch_compile(for_triton, settings, here)
    yield from gpus.findings(usable, here)
    # Without its patch, what the wheel holds spares a job no compiling.
    yield from compilation.locks(usable if patches.is_on("builders") else None, here)
    yield from compilation.triton(for_triton, settings, here)
