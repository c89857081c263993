"""What Triton and ``torch.compile`` would need to compile C or C++ here, and cannot find."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig

from ..spec.environment import package_folder
from . import triton
from .installed import InstalledWheel


def lacking_for_triton() -> list[str]:
    """Triton builds small C modules to reach the GPU driver."""
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return _lacking("a C compiler", names, "C_INCLUDE_PATH")


def lacking_for_torch_compile(device: str, wheel: InstalledWheel | None = None) -> list[str]:
    """For a GPU, ``torch.compile`` generates Triton kernels. For the CPU it generates C++."""
    if device != "cpu":
        folder = package_folder("triton")
        return [] if folder and not triton.compiled_in_c(folder, wheel) else lacking_for_triton()
    config = sys.modules.get("torch._inductor.config")
    named = config.cpp.cxx if config else os.environ.get("CXX", "g++")
    names = [named] if isinstance(named, str) else list(filter(None, named))
    return _lacking("a C++ compiler", names, "CPLUS_INCLUDE_PATH")


def _lacking(compiler: str, names: list[str], variable: str) -> list[str]:
    folders = [sysconfig.get_path("include", "posix_prefix")]
    for name in ("CPATH", variable):
        folders += filter(None, os.environ.get(name, "").split(os.pathsep))
    found = {
        compiler: any(map(shutil.which, names)),
        "Python.h": any(os.path.exists(os.path.join(folder, "Python.h")) for folder in folders),
    }
    return [what for what, is_there in found.items() if not is_there]
