"""An environment that is described by flags rather than installed."""

from __future__ import annotations

import re
from dataclasses import replace

from ..errors import UsageError
from ..spec.environment import DeepSpeed, Environment, Torch
from ..spec.flavour import CPU
from ..spec.names import MACHINE_NAMES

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
        result = replace(
            result, python="3." + _match("python", flags, r"(?:cp|py)?3\.?(\d+t?)(?:\.\d+)?")[1]
        )
    if "arch" in flags:
        result = replace(
            result, machine=MACHINE_NAMES[_match("arch", flags, "|".join(MACHINE_NAMES))[0]]
        )
    if "glibc" in flags:
        result = replace(result, glibc=_match("glibc", flags, r"\d+\.\d+")[0])
    if "deepspeed" in flags:
        result = replace(result, deepspeed=DeepSpeed(_version("deepspeed", flags)))
    if "torch" in flags or "cuda" in flags:
        result = replace(result, torch=_torch(base.torch, flags))
    return result


def _torch(installed: Torch | None, flags: dict[str, str]) -> Torch:
    if "torch" in flags:
        version, _, local = _version("torch", flags).partition("+")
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
    flavour = _match("cuda", {"cuda": local, **flags}, r"cpu|(?:cu)?(\d\d)\.?(\d)?")
    return Torch(version, f"{flavour[1]}.{flavour[2] or 0}" if flavour[1] else CPU)


def _version(name: str, flags: dict[str, str]) -> str:
    match = _match(name, flags, r"v?(\d+\.\d+)(\.\d+)?([\w.+]*)")
    return match[1] + (match[2] or ".0") + match[3]


def _match(name: str, flags: dict[str, str], pattern: str) -> re.Match[str]:
    match = re.fullmatch(pattern, flags[name].strip().lower())
    if match is None:
        raise UsageError(f"--{name} cannot be {flags[name]!r}. Write it like {FLAGS[name]}.")
    return match
