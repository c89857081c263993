"""Findings about ops that came compiled inside DeepSpeed itself, as in a third party's wheel."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..spec.environment import Environment, text_of
from ..spec.names import numbers
from .finding import Finding


def findings(served: set[str], here: Environment) -> Iterator[Finding]:
    torch, deepspeed = here.torch, here.deepspeed
    if not (torch and deepspeed and deepspeed.folder):
        return
    record = text_of(deepspeed.folder / "git_version_info_installed.py")
    table = "".join(re.findall(r"(?m)^installed_ops *=.*", record))
    ops = re.findall(r"'(\w+)': True", table)
    built = dict(re.findall(r"'(version|cuda_version)': '([\d.]+)'", record))
    wanted, cuda = built.get("version", "0.0"), built.get("cuda_version", "0.0")
    is_same_cuda = cuda in ("0.0", torch.cuda)
    if not ops or (numbers(wanted) == numbers(torch.version)[:2] and is_same_cuda):
        return
    failing = [name for name in ops if name not in served]
    text = (
        f"this DeepSpeed has ops of its own, compiled for torch {wanted}"
        f"{'' if is_same_cuda else f' with CUDA {cuda}'}, and torch is {torch.version}"
    )
    if not failing:
        yield Finding("foreign", "note", f"{text}; the prebuilt ones take their place")
        return
    yield Finding(
        "foreign",
        "problem",
        f"{text}. Loading these will fail: {', '.join(failing)}",
        f"install DeepSpeed {deepspeed.version.partition('+')[0]} from PyPI, which has no such ops",
    )
