"""An environment that is described by flags rather than installed."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Callable

from ..errors import UsageError
from ..spec import spelling
from ..spec.environment import DeepSpeed, Environment, Torch

FLAGS = {
    "deepspeed": "0.20.3",
    "torch": "2.9.1+cu128",
    "cuda": "12.8",
    "python": "3.12",
    "arch": "aarch64",
    "glibc": "2.28",
}
"""Each with an example."""


def describe(base: Environment, flags: dict[str, str]) -> Environment:
    """Return ``base``, with what the flags give in the place of what it has."""
    if not flags:
        return base
    result = replace(base, system="linux", glibc=base.glibc or "2.28", executable=None)
    if "python" in flags:
        result = replace(result, python=_read("python", flags, spelling.python))
    if "arch" in flags:
        result = replace(result, machine=_read("arch", flags, spelling.arch))
    if "glibc" in flags:
        result = replace(result, glibc=_read("glibc", flags, spelling.version).rpartition(".")[0])
    if "deepspeed" in flags:
        result = replace(result, deepspeed=DeepSpeed(_read("deepspeed", flags, spelling.version)))
    if "torch" in flags or "cuda" in flags:
        result = replace(result, torch=_torch(base.torch, flags))
    return result


def _torch(installed: Torch | None, flags: dict[str, str]) -> Torch:
    if "torch" in flags:
        version, _, local = _read("torch", flags, spelling.version).partition("+")
    elif installed:
        version, local = installed.version.partition("+")[0], ""
    else:
        raise UsageError("--cuda needs --torch, since torch is not installed here.")
    if not (local or "cuda" in flags):
        raise UsageError(
            f"--torch {version} does not tell torch's flavour. Add --cuda cpu, or a CUDA version."
        )
    if local.startswith(("rocm", "xpu")):
        return Torch(f"{version}+{local}", re.sub(r"^[a-z]+", r"\g<0> ", local))
    return Torch(version, _read("cuda", {"cuda": local, **flags}, spelling.cuda))


def _read(name: str, flags: dict[str, str], spell: Callable[[str], str | None]) -> str:
    value = spell(flags[name])
    if value is None:
        raise UsageError(f"--{name} cannot be {flags[name]!r}. Write it like {FLAGS[name]}.")
    return value
