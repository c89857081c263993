"""Findings about what is still compiled at run time."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..loading.installed import InstalledWheel
from ..loading.mode import mode
from .finding import Finding


def locks(wheel: InstalledWheel | None) -> Iterator[Finding]:
    """torch waits for ever on a lock that a killed job left in its JIT cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch_extensions").expanduser()
    cache = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or default)
    found = sorted([*cache.glob("*/lock"), *cache.glob("*/*/lock")])
    if not found:
        yield Finding("locks", "ok", "none in torch's JIT cache")
        return
    served = {op.name for op in wheel.manifest.ops} if wheel and mode() != "off" else set()
    unserved = [path for path in found if path.parent.name not in served]
    if not unserved:
        yield Finding(
            "locks", "ok", f"{len(found)} in torch's JIT cache, all of ops that are prebuilt"
        )
        return
    names = ", ".join(sorted({path.parent.name for path in unserved}))
    yield Finding(
        "locks",
        # In strict mode DeepSpeed compiles nothing, but another project's extension still may.
        "note" if wheel and mode() == "strict" else "problem",
        f"a job that compiles {names} can hang on a lock in torch's JIT cache",
        f"unless a job is compiling now: rm {shlex.join(map(str, unserved))}",
    )


def triton() -> Iterator[Finding]:
    if importlib.util.find_spec("triton") is None:
        return
    text = "DeepSpeed's and torch.compile's Triton kernels still compile at run time, if used"
    has_compiler = any(map(shutil.which, [os.environ.get("CC", "cc"), "gcc", "clang"]))
    yield Finding(
        "triton",
        "note",
        text,
        "" if has_compiler else "such a job needs a C compiler, and none is on PATH",
    )
