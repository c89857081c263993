"""Findings about each op, from the very question that a job asks."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Union

from ..errors import PrebuiltOpsError, RefusedError
from ..loading import mode, refusals, sources
from ..loading.choice import Choice, Wheels
from ..spec.environment import Environment
from ..spec.names import BUILD_COMMAND
from .finding import Finding

Answer = Union[Choice, RefusedError]
_NO_PROBLEM = ("cpu", "family", "lacking")
"""Such an op matters only to a job that needs it."""


def job_accelerator(here: Environment) -> str:
    """By torch's flavour, not by this node: an image is checked where there is no GPU."""
    on_cuda = here.torch is not None and not here.torch.flavour.is_cpu
    return os.environ.get("DS_ACCELERATOR") or ("cuda" if on_cuda else "cpu")


def ask(wheels: Wheels) -> dict[str, Answer]:
    """Return what a job would get for each op that a wheel has, by its name."""
    accelerator, answers = job_accelerator(wheels.here), dict[str, Answer]()
    builders = {op.name: op.builder for op in wheels.ops() if accelerator in op.accelerators}
    # DeepSpeed logs to stdout.
    with contextlib.redirect_stdout(sys.stderr):
        if builders and all(
            sources.has_other_builders(wheel.manifest, wheels.here.deepspeed)
            for wheel in wheels.fitting
        ):
            builders |= _real_builders(accelerator, set(builders))
        for name, builder in builders.items():
            try:
                answers[name] = wheels.choose(name, builder)
            except RefusedError as error:
                answers[name] = error
    return answers


def _real_builders(accelerator: str, names: set[str]) -> dict[str, str]:
    """A fork's accelerator may give an op to another class. Only a fork pays for this import."""
    os.environ["DS_ACCELERATOR"] = accelerator
    try:
        offered = importlib.import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS
    except (Exception, SystemExit) as error:
        raise PrebuiltOpsError(
            f"DeepSpeed does not import here: {type(error).__name__}: {error}"
        ) from error
    kinds = {name: type(offered[name]) for name in names & offered.keys()}
    return {
        name: f"{kind.__module__.partition('op_builder.')[2]}.{kind.__name__}"
        for name, kind in kinds.items()
    }


def findings(wheels: Wheels, answers: dict[str, Answer]) -> Iterator[Finding]:
    """One for each kind of answer, so that thirty ops still fit on a screen."""
    groups: dict[tuple[Finding, bool], list[str]] = {}
    for name, answer in sorted(answers.items()):
        for finding in _of(answer):
            groups.setdefault((finding, isinstance(answer, Choice)), []).append(name)
    for (finding, is_served), names in groups.items():
        listed = ", ".join(names)
        effect = "compiled by DeepSpeed" if mode() == "fallback" else "refused"
        text = (
            f"{finding.text}: {listed}"
            if is_served
            else f"{listed} will be {effect}: {finding.text}"
        )
        yield Finding(finding.topic, finding.level, text, finding.fix)
    if not answers:
        yield Finding("sources", "problem", "the wheel has no op for this DeepSpeed", BUILD_COMMAND)
    has_gpu_ops = any(op.gpu_arch for op in wheels.ops())
    if job_accelerator(wheels.here) == "cuda" and not has_gpu_ops:
        text = "no wheel here has a GPU op, so FusedAdam and its kin will be refused"
        yield Finding("ops", "note", text, BUILD_COMMAND)


def _of(answer: Answer) -> Iterator[Finding]:
    if isinstance(answer, RefusedError):
        if answer.topic in _NO_PROBLEM:
            yield Finding("ops", "note", answer.brief, answer.fix)
        elif answer.topic != "files":  # Those have a finding of their own.
            yield Finding(answer.topic, "problem", answer.brief, answer.fix)
        return
    manifest, op = answer.wheel.manifest, answer.op
    code = f"GPU {' '.join(op.gpu_arch)}" if op.gpu_arch else answer.instruction_set
    yield Finding("ops", "ok", f"{manifest.target.kind}, {code}")
    if answer.fault:
        text = f"the {manifest.target.kind} wheel is known to be faulty ({answer.fault}), in"
        yield Finding("wheel", "problem", text, refusals.for_faulty(manifest))
