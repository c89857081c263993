"""Tells whether a job here would compile or hang.

It imports torch and DeepSpeed only where a fork has changed DeepSpeed's builders.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .. import patches
from ..loading import MODES, limits, mode, modes
from ..loading.choice import Choice, Wheels
from ..resolver import installers
from ..spec import advice, environment
from ..spec.names import BUILD_COMMAND, REPAIR_COMMAND
from . import (
    activation,
    compilation,
    config,
    foreign_ops,
    gpus,
    ops,
    patches_off,
    shared_memory,
    wheel,
)
from .finding import Finding

__all__ = ["Finding", "examine"]


def examine(config_file: Path | None = None) -> list[Finding]:
    settings = config.read(config_file) if config_file else None
    return [_with_a_fix_that_works(finding) for finding in _findings(settings)]


def _with_a_fix_that_works(finding: Finding) -> Finding:
    """The loader's own command needs an index, in the settings of the environment's installer."""
    if REPAIR_COMMAND not in finding.text + finding.fix or _has_index():
        return finding
    text, fix = (
        one.replace(advice.OR_BUILD, "").replace(REPAIR_COMMAND, BUILD_COMMAND)
        for one in (finding.text, finding.fix)
    )
    return replace(finding, text=text, fix=fix)


def _has_index() -> bool:
    settings = installers.detect().settings()
    return bool(settings.indexes or settings.find_links)


def _findings(settings: config.Config | None) -> Iterator[Finding]:
    here = environment.current()
    wheels = Wheels.installed_in(here)
    accelerator = ops.job_accelerator(here)
    limit = limits.of_every_op(here, accelerator)
    if limit and not any(accelerator in op.accelerators for op in wheels.ops()):
        yield Finding("loader", "note", f"{limit} {advice.STEPS_ASIDE}")
        unused = Finding("loader", "note", f"the mode is {modes.describe()}, and has no effect")
        yield unused if mode() in MODES else activation.of_mode()
        if settings is not None:
            yield from config.findings(settings, wheels, {})
        return
    yield from activation.findings()
    yield from patches_off.findings()
    yield from activation.surroundings()
    yield from wheel.findings(here)
    is_usable = bool(wheels.fitting and here.torch and here.deepspeed)
    answers = ops.ask(wheels) if is_usable else {}
    if is_usable:
        yield from ops.findings(wheels, answers)
    if limit := limits.of_gpu_ops(here):
        yield Finding("ops", "note", f"{limit} {advice.STEPS_ASIDE}")
    choices = [answer for answer in answers.values() if isinstance(answer, Choice)]
    served = {choice.op.name for choice in choices} if mode() != "off" else set()
    for_triton = wheels.fitting[0] if is_usable and patches.is_on("triton_helper") else None
    yield from shared_memory.findings(wheels, here)
    yield from foreign_ops.findings(served, here)
    if settings is not None:
        yield from config.findings(settings, wheels, answers)
        yield from compilation.torch_compile(for_triton, settings, here)
    yield from gpus.findings(choices, here)
    # Without its patch, what the wheel holds spares a job no compiling.
    yield from compilation.locks(served if patches.is_on("builders") else set(), here)
    yield from compilation.triton(for_triton, settings, here)
