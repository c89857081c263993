"""Findings about each op, from the very question that a job asks."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Union

from ..errors import PrebuiltOpsError, RefusedError
from ..loading import mode, refusals, releases, sources
from ..loading.choice import Choice, Wheels
from ..spec import accelerators, advice
from ..spec.environment import Environment, package_folder
from ..spec.names import BUILD_COMMAND
from .finding import Finding

Answer = Union[Choice, RefusedError]
_NO_PROBLEM = ("cpu", "failed", "family", "lacking")
"""Such an op matters only to a job that needs it."""
_PLUGINS = {
    "habana_frameworks": "hpu",
    "torch_mlu": "mlu",
    "torch_npu": "npu",
    "torch_sdaa": "sdaa",
    "torch_supa": "supa",
    "torch_xmlir": "klxpu",
}
"""The packages by which DeepSpeed knows these accelerators, whose torch has no flavour for them."""


def job_accelerator(here: Environment) -> str:
    """By torch's flavour, not by this node: an image is checked where there is no GPU."""
    plugged_in = (name for package, name in _PLUGINS.items() if package_folder(package))
    if named := os.environ.get("DS_ACCELERATOR") or next(plugged_in, None):
        return named
    if here.torch is None or here.torch.flavour.is_cpu:
        folder = here.deepspeed.folder if here.deepspeed else None
        return "cpu" if accelerators.variables(folder, "cpu") else "cuda"
    return "xpu" if here.torch.flavour.startswith("xpu") else "cuda"


def ask(wheels: Wheels) -> dict[str, Answer]:
    """Return what a job would get for each op that a wheel has, by its name."""
    accelerator, answers = job_accelerator(wheels.here), dict[str, Answer]()
    builders = {op.name: op.builder for op in wheels.ops() if accelerator in op.accelerators}
    failed = {
        name: ""
        for wheel in wheels.fitting
        for name in releases.failed_ops(wheel.manifest, wheels.here.deepspeed)
    }
    # DeepSpeed logs to stdout.
    with contextlib.redirect_stdout(sys.stderr):
        if builders and all(
            sources.has_other_builders(wheel.manifest, wheels.here.deepspeed)
            for wheel in wheels.fitting
        ):
            builders |= _real_builders(accelerator, set(builders))
        for name, builder in (failed | builders).items():
            try:
                answers[name] = wheels.choose(name, builder)
            except RefusedError as error:
                answers[name] = error
    return answers


def _real_builders(accelerator: str, names: set[str]) -> dict[str, str]:
    """A fork's accelerator may give an op to another class. Only a fork pays for this import."""
    accelerators.choose(package_folder("deepspeed"), accelerator)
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
    accelerator, left = job_accelerator(wheels.here), list[str]()
    for name, answer in sorted(answers.items()):
        if isinstance(answer, RefusedError) and wheels.why_left_to_deepspeed(name, accelerator):
            left.append(name)
            continue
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
    torch = wheels.here.torch
    is_other_vendor = bool(torch and torch.flavour.is_other)
    if left and not is_other_vendor:  # That has a finding of its own.
        limit = wheels.why_left_to_deepspeed(left[0], accelerator)
        yield Finding("ops", "note", f"{', '.join(left)}: {limit} {advice.STEPS_ASIDE}")
    if not answers:
        yield _of_no_op(wheels)
    has_gpu_ops = any(op.gpu_arch for op in wheels.ops())
    could_have = not wheels.why_left_to_deepspeed("fused_adam", accelerator)
    if accelerator == "cuda" and could_have and not has_gpu_ops:
        text = "no wheel here has a GPU op, so FusedAdam and its kin will be refused"
        yield Finding("ops", "note", text, BUILD_COMMAND)


def _of_no_op(wheels: Wheels) -> Finding:
    manifest, deepspeed = wheels.fitting[-1].manifest, wheels.here.deepspeed
    if deepspeed and releases.is_other(manifest, deepspeed):
        refusal = releases.refusal(manifest, deepspeed)
        return Finding(refusal.topic, "problem", refusal.brief, refusal.fix)
    return Finding("sources", "problem", "the wheel has no op for this DeepSpeed", BUILD_COMMAND)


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
