"""The C module, ``cuda_utils``, through which Triton reaches the GPU driver."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from ..spec import environment
from ..spec.fit import differences
from . import mode
from .installed import InstalledWheel

MODULE = "cuda_utils"


def compiled_in_c(folder: Path, wheel: InstalledWheel | None) -> list[str]:
    """Name what the Triton in this folder still builds with a C compiler."""
    source = folder / environment.TRITON_HELPER_SOURCE
    is_served = (
        wheel and mode() != "off" and source.is_file() and serves(wheel, source.read_bytes())
    )
    names = [] if is_served else ["Triton's C helper"]
    if "def make_launcher" in environment.text_of(source.with_suffix(".py")):
        names.append("a C launcher for each kernel")
    return names


def serves(wheel: InstalledWheel, source: bytes) -> bool:
    """Whether the wheel has the module that this source compiles to. torch plays no part in it."""
    helper = wheel.manifest.triton
    return (
        helper is not None
        and helper.source_sha256 == hashlib.sha256(source).hexdigest()
        and not differences(
            wheel.manifest.target, environment.with_packages(None, None, sys.executable)
        )
    )
