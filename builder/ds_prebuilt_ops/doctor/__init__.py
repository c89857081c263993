"""Tells whether a job here would compile or hang. Imports neither torch nor DeepSpeed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from .. import patches
from ..errors import PrebuiltOpsError
from ..loading import installed
from ..spec import environment
from . import compilation, config, foreign_ops, gpus, patches_off, shared_memory, wheel
from .finding import Finding

__all__ = ["Finding", "examine"]


def examine(config_file: Path | None = None) -> list[Finding]:
    settings = config.read(config_file) if config_file else None
    return list(_findings(settings))


def _findings(settings: config.Config | None) -> Iterator[Finding]:
    here = environment.current()
    yield from wheel.activation()
    yield from patches_off.findings()
    yield from wheel.surroundings()
    try:
        found = installed.find()
    except PrebuiltOpsError as error:
        found = None
        yield Finding("wheel", "problem", str(error))
    usable = None
    if found is not None:
        findings = [wheel.fit(found, here), wheel.files(found)]
        yield from findings
        if all(finding.level == "ok" for finding in findings):
            usable = found
            yield from wheel.op_sources(found, here)
            yield from wheel.ops(found)
            yield from shared_memory.findings(found, here)
    yield from foreign_ops.findings(usable, here)
    if settings is not None:
        yield from config.findings(settings, usable, here)
        yield from compilation.torch_compile(settings, here)
    yield from gpus.findings(usable, here)
    # Without its patch, what the wheel holds spares a job no compiling.
    yield from compilation.locks(usable if patches.is_on("builders") else None, here)
    yield from compilation.triton(
        usable if patches.is_on("triton_helper") else None, settings, here
    )
