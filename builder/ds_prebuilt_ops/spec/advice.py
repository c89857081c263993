"""What to tell a user who lacks a wheel, an op or code for a GPU. Only what would work is said."""

from __future__ import annotations

import os
import re
import shlex
import site
import sys
from pathlib import Path

from ..errors import PrebuiltOpsError
from . import project
from .environment import Environment
from .fit import public
from .manifest import Manifest
from .names import BUILD_COMMAND, MACHINES, PERSONAL, REBUILD, REPAIR_COMMAND, numbers
from .project import repair_command

OR_BUILD = f"\nOr, if the index has none yet: {BUILD_COMMAND}"
STEPS_ASIDE = "So the loader steps aside, and DeepSpeed does what it would do without it."


def platform_limit(environment: Environment) -> str:
    """Return the sentence that rules out every wheel for this system or Python, if one does."""
    if environment.system != "linux" or environment.machine not in MACHINES:
        return f"Wheels are built only for Linux on {' and '.join(MACHINES)}."
    if numbers(environment.glibc or "0") < (2, 28):
        return "Wheels need glibc 2.28 or newer."
    if not environment.python.replace(".", "").isdigit():
        return "Wheels are built only for CPython with the GIL."
    return ""


def check_platform(environment: Environment) -> None:
    """For a command that would look for a wheel."""
    if limit := platform_limit(environment):
        raise PrebuiltOpsError(f"{limit} {STEPS_ASIDE} There is nothing to install.")


def for_no_wheel(environment: Environment, matrix_could_fit: bool = True) -> str:
    torch, deepspeed = environment.torch, environment.deepspeed
    if limit := platform_limit(environment):
        return f"{limit} {STEPS_ASIDE}"
    if torch and torch.flavour.is_other:
        return (
            "Exact wheels are built only for torch's CPU and CUDA flavours. For a portable one "
            f"with the ops that run on the CPU, run: {BUILD_COMMAND}"
        )
    if torch and deepspeed and environment.executable:
        return (
            f"To build and install one, run: {BUILD_COMMAND} {shlex.quote(environment.executable)}"
        )
    if _are_releases(environment) and matrix_could_fit:  # It is described, or not complete yet.
        axes = _axes(environment)
        only = " ".join(f"--only {key}={value}" for key, value in axes.items() if value)
        return f"Add these releases to the index's matrix, and run: opfactory build --matrix {only}"
    if deepspeed is None:
        return f"With torch installed, run: {for_no_deepspeed()}"
    return f"With both installed, run: {BUILD_COMMAND}"


def for_no_deepspeed(release: str = "latest") -> str:
    """That command needs no nvcc, for want of which DeepSpeed's own setup.py often fails."""
    return f"{BUILD_COMMAND} --deepspeed {release}"


def for_a_wheel() -> str:
    """Name the command that gets one, where an index may not have it."""
    repair = repair_command()
    return repair if repair == BUILD_COMMAND else repair + OR_BUILD


def for_other_deepspeed(installed: str, served: str) -> str:
    """Give the two ways out, where the wheel is for another release."""
    return f"Get the ops of {installed}: {for_a_wheel()}\n{to_go_back(served)}"


def to_go_back(served: str) -> str:
    locking = project.current()
    pip = "uv pip install" if project.installer() == "uv" else "pip install"
    command = f"{locking.tool} add" if locking else pip
    pin = shlex.quote(f"deepspeed=={served}")
    return f"Or install a DeepSpeed that the wheel serves: {command} {pin}"


def for_stray_torch(environment: Environment) -> tuple[str, str] | None:
    """Say where torch comes from, and the fix, if it hides the environment's own.

    That is common under Apptainer, which brings the user's home and variables into an image.
    """
    if environment.torch is None or environment.torch.folder is None:
        return None
    folder = environment.torch.folder
    others = (Path(path, "torch") for path in sys.path if path)
    if not any((one / "version.py").is_file() and not one.samefile(folder) for one in others):
        return None
    text = f"this torch is from {folder.parent}, and hides the environment's own"
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    kept = [path for path in paths if Path(path).resolve() != folder.parent.resolve()]
    if kept != paths:
        return text, f"export PYTHONPATH={shlex.quote(os.pathsep.join(kept))}"
    if folder.parent == Path(site.getusersitepackages()):
        return text, "export PYTHONNOUSERSITE=1"
    return None


def released_cell(environment: Environment) -> dict[str, str] | None:
    """Return the five values of the matrix's cell that would fit, if there can be one."""
    axes = _axes(environment)
    known = {key: value for key, value in axes.items() if value}
    return known if known == axes and _are_releases(environment) else None


def _axes(environment: Environment) -> dict[str, str | None]:
    torch, deepspeed = environment.torch, environment.deepspeed
    return {
        "deepspeed": deepspeed.version if deepspeed else None,
        "python": environment.python,
        "torch": public(torch.version) if torch else None,
        "cuda": torch.cuda if torch else None,
        "arch": environment.machine,
    }


def _are_releases(environment: Environment) -> bool:
    """A matrix builds against releases, and its wheels fit no other build of torch."""
    torch, deepspeed = environment.torch, environment.deepspeed
    is_release = deepspeed is None or re.fullmatch(r"[\d.]+", deepspeed.version)
    return bool(is_release and (torch is None or torch.is_release))


def for_more(manifest: Manifest, key: str, value: str) -> str:
    """How to get a wheel that has one more of ``ops`` or ``gpu_arch``."""
    is_own = manifest.revision == PERSONAL or manifest.target.torch_fingerprint
    # In a project that locks, the next sync would undo an install.
    if is_own or repair_command() in (REPAIR_COMMAND, BUILD_COMMAND):
        return f"Run: {BUILD_COMMAND} --{key.replace('_', '-')} {value}"
    return (
        f"Add {value} to `{key}` in the matrix, {REBUILD.replace(REPAIR_COMMAND, repair_command())}"
    )
