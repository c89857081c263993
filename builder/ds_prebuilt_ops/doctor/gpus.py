"""Findings about this node's GPUs: without machine code, the driver compiles for minutes."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..loading import gpu
from ..loading.choice import Choice
from ..spec import advice
from ..spec.environment import Environment, torch_architectures
from .finding import Finding


def findings(choices: list[Choice], here: Environment) -> Iterator[Finding]:
    """An op that is refused has a finding already. These are about the others, and torch."""
    torch = here.torch
    if torch is None or torch.folder is None or not torch.flavour.is_cuda:
        return
    devices = {device.capability: device for device in gpu.candidates()}
    if not devices:
        setting = os.environ.get("CUDA_VISIBLE_DEVICES")
        where = "here" if setting is None else f"here with CUDA_VISIBLE_DEVICES={setting!r}"
        yield Finding(
            "gpu", "note", f"none is visible {where}; run doctor on a GPU node to check its code"
        )
        return
    first = next(iter(devices.values()))
    if not first.has_driver_for(torch.cuda):
        text = (
            f"torch is for CUDA {torch.cuda}, and this node's driver only for CUDA {first.driver}"
        )
        yield Finding("gpu", "problem", text, "update the driver, or install a torch for its CUDA")
        return
    with_code = [choice for choice in choices if choice.op.gpu_arch]
    torchs = torch_architectures(torch.folder)
    for device in devices.values():
        lacking: dict[tuple[str, str], list[str]] = {}
        for choice in with_code:
            manifest = choice.wheel.manifest
            if what := _instead_of_machine_code(choice.op.gpu_arch, device, manifest.target.cuda):
                fix = advice.for_more(manifest, "gpu_arch", device.arch)
                lacking.setdefault((what, fix), []).append(choice.op.name)
        if torchs and (what := _instead_of_machine_code(torchs, device, torch.cuda)):
            lacking[what, f"install a torch built for {device.arch}"] = ["torch"]
        for (what, fix), names in lacking.items():
            yield Finding("gpu", "problem", f"{device} gets {what} from {', '.join(names)}", fix)
        names = [name for name, has in (("the ops", with_code), ("torch", torchs)) if has]
        if names and not lacking:
            yield Finding("gpu", "ok", f"{device} has machine code: {' and '.join(names)}")


def _instead_of_machine_code(gpu_arch: list[str], device: gpu.Gpu, cuda: str) -> str:
    if gpu.has_machine_code(gpu_arch, device, cuda):
        return ""
    return (
        "only PTX, which the driver compiles" if gpu.can_run(gpu_arch, device, cuda) else "no code"
    )
