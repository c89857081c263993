"""The C module, ``cuda_utils``, through which Triton reaches the GPU driver."""

from __future__ import annotations

import hashlib
import sys

from ..spec import environment
from ..spec.fit import differences
from .installed import InstalledWheel

MODULE = "cuda_utils"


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
