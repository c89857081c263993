"""Findings about this node's GPUs: without machine code, the driver compiles for minutes."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..loading import gpu
from ..loading.installed import InstalledWheel
from ..spec import advice
from ..spec.environment import Environment, torch_architectures
from .finding import Finding


def findings(wheel: InstalledWheel | None, here: Environment) -> Iterator[Finding]:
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
    code: dict[str, list[str]] = {}
    for op in wheel.manifest.ops if wheel else []:
        if op.gpu_arch:  # An op may have a build for each generation.
            code.setdefault(op.name, []).extend(op.gpu_arch)
    torchs = torch_architectures(torch.folder)
    for device in devices.values():
        fix = advice.for_more(wheel.manifest, "gpu_arch", device.arch) if wheel else ""
        problems = [
            *_lacking(device, torch.cuda, code, fix),
            *_lacking(
                device,
                torch.cuda,
                {"torch": torchs} if torchs else {},
                f"install a torch built for {device.arch}",
            ),
        ]
        names = [name for name, has in (("the ops", code), ("torch", torchs)) if has]
        checked = " and ".join(names) or "nothing to check"
        yield from problems or [Finding("gpu", "ok", f"{device} has machine code: {checked}")]


def _lacking(device: gpu.Gpu, cuda: str, code: dict[str, list[str]], fix: str) -> Iterator[Finding]:
    groups: dict[str, list[str]] = {}
    for name, architectures in code.items():
        if not gpu.has_machine_code(architectures, device, cuda):
            runs = gpu.can_run(architectures, device, cuda)
            groups.setdefault(
                "only PTX, which the driver compiles" if runs else "no code", []
            ).append(name)
    for what, names in groups.items():
        yield Finding("gpu", "problem", f"{device} gets {what} from {', '.join(names)}", fix)
