"""Which of its accelerators a DeepSpeed has, and how a process chooses one.

A ``folder`` is its installed package, or its source tree.
"""

from __future__ import annotations

import os
from pathlib import Path

VARIABLE = "DS_ACCELERATOR"


def has(folder: Path, name: str) -> bool:
    """Before 0.14.1 the CPU's works only with Intel's extension of torch, so it counts as none."""
    path = folder / f"accelerator/{name}_accelerator.py"
    return path.exists() and b"\nimport oneccl_bindings" not in path.read_bytes()


def variables(folder: Path | None, name: str) -> dict[str, str]:
    """Without the CPU's, CUDA's is the default. 0.12.4 to 0.12.6 crash if it is named."""
    return {VARIABLE: name} if folder is None or has(folder, "cpu") else {}


def choose(folder: Path | None, name: str) -> None:
    """Call it before DeepSpeed is imported."""
    os.environ.pop(VARIABLE, None)
    os.environ.update(variables(folder, name))
