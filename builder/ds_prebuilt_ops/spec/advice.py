"""What to tell a user who lacks a wheel, an op or code for a GPU. Only what would work is said."""

from __future__ import annotations

import re
import shlex

from .environment import Environment
from .fit import public
from .manifest import Manifest
from .names import BUILD_COMMAND, PERSONAL, REBUILD, REPAIR_COMMAND, numbers
from .project import repair_command

_MACHINES = ("x86_64", "aarch64")


def for_no_wheel(environment: Environment, matrix_could_fit: bool = True) -> str:
    torch, deepspeed = environment.torch, environment.deepspeed
    if environment.system != "linux" or environment.machine not in _MACHINES:
        return f"Wheels are built only for Linux on {' and '.join(_MACHINES)}."
    if numbers(environment.glibc or "0") < (2, 28):
        return "Wheels need glibc 2.28 or newer. Use a newer system or container image."
    if not environment.python.replace(".", "").isdigit():
        return "Wheels are built only for CPython with the GIL."
    if torch and not (torch.flavour.is_cpu or torch.flavour.is_cuda):
        return "Wheels are built only for torch's CPU and CUDA flavours."
    lines = []
    if torch and deepspeed and environment.executable:
        lines.append("To build and install one for exactly this torch and DeepSpeed:")
        lines.append(f"  {BUILD_COMMAND} {shlex.quote(environment.executable)}")
    axes = {
        "deepspeed": deepspeed and deepspeed.version,
        "python": environment.python,
        "torch": torch and public(torch.version),
        "cuda": torch and torch.cuda,
        "arch": environment.machine,
    }
    # A matrix builds against releases, and its wheels fit no other build of torch.
    are_releases = (torch is None or torch.is_release) and re.fullmatch(
        r"[\d.]+", axes["deepspeed"] or "0"
    )
    if are_releases and matrix_could_fit:
        only = " ".join(f"--only {key}={value}" for key, value in axes.items() if value)
        lines.append("To build one for a team's index, add these releases to the matrix and run:")
        lines.append(f"  opfactory build --matrix {only}")
    return "\n".join(lines) or f"With both installed, run: {BUILD_COMMAND}"


def for_more(manifest: Manifest, key: str, value: str) -> str:
    """How to get a wheel that has one more of ``ops`` or ``gpu_arch``."""
    own = f"Run: {BUILD_COMMAND} --{key.replace('_', '-')} {value}"
    if manifest.revision == PERSONAL or manifest.target.torch_fingerprint:
        return own
    rebuild = REBUILD.replace(REPAIR_COMMAND, repair_command())
    teams = f"Add {value} to `{key}` in the matrix, {rebuild}"
    # In a project that locks, the next sync would undo an install.
    return f"{own}\nOr for a team's index: {teams}" if rebuild == REBUILD else teams
