"""What one of DeepSpeed's builders asks a compiler for, whatever the machine and the torch.

The factory runs this file where the package is not installed, so it imports nothing of that.
"""

from __future__ import annotations

import copy
import re
import sys
from typing import Any

_CHANGES_NO_RESULT = re.compile(
    r"-g|-std=.*|-W(?![alp],).*|-L.*|-l[a-z]+|--threads=.*|--ptxas-options=-v"
)
_ABOUT_THE_MACHINE = (
    "cpu_arch",
    "simd_width",
    "is_cuda_enable",
    "get_cuda_compile_flag",
    "is_rocm_pytorch",
)


def of(builder: Any) -> list[str]:
    """It starts no program, as the methods that look at the machine are left out."""
    probe = copy.copy(builder)
    vars(probe).update(dict.fromkeys(_ABOUT_THE_MACHINE, lambda: ""), build_for_cpu=True)
    words = [*probe.sources(), *probe.include_paths(), *probe.cxx_args(), *probe.extra_ldflags()]
    if hasattr(probe, "get_cuda_lib64_path"):  # It adds others on a node with a GPU.
        vars(probe).update(get_cuda_lib64_path=lambda: "", build_for_cpu=False)
        words += probe.cxx_args()
    if any(path.endswith(".cu") for path in probe.sources()):
        words += _for_nvcc(probe)
    kept = (word for word in words if word and not _CHANGES_NO_RESULT.fullmatch(word))
    return [re.sub(r"/.*/(?=csrc/)", "", word) if word[0] == "/" else word for word in kept]


def _for_nvcc(probe: Any) -> list[str]:
    """Older builders run nvcc, through a function of their module, to choose a C++ standard."""
    base = next(kind for kind in type(probe).__mro__ if kind.__name__ == "CUDAOpBuilder")
    module: Any = sys.modules[base.__module__]
    vars(probe).update(compute_capability_args=list, build_for_cpu=False)
    stock, module.installed_cuda_version = module.installed_cuda_version, lambda *_: (12, 8)
    try:
        return list(probe.nvcc_args())
    finally:
        module.installed_cuda_version = stock
