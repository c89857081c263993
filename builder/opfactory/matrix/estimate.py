"""A rough forecast of what building some cells from an empty cache costs.

The figures are those of docs/internals/benchmarks.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..cell import PlannedCell, PortableCell

# CPU seconds for a cell of the `training` set, and how many ops that is.
_CPU_CELL, _CPU_OPS = 1730, 7
_CUDA_CELL, _CUDA_OPS = 2100, 11
_EACH_GPU_ARCH = 74
_PORTABLE_CELL, _PORTABLE_RELEASE = 150, 85
# A portable cell's device code, for one GPU. Releases share most of it.
_DEVICE_CODE_OF_AN_OP, _OF_THE_EVOFORMER, _RELEASES_FOR_EACH_VERSION = 10, 430, 28
_USUAL_GPU_ARCHS = 6
# Gigabytes. NVIDIA's libraries and the toolkit are stored once for all Pythons.
_CPU_TORCH, _CUDA_TORCH, _NVIDIA_LIBRARIES, _TOOLCHAIN = 0.8, 2.0, 3.5, 1.5


@dataclass(frozen=True)
class Estimate:
    cpu_hours: float
    gigabytes: float


def estimate(cells: Sequence[PlannedCell]) -> Estimate:
    seconds, stacks = 0.0, set()
    for cell in cells:
        stack = (cell.deepspeed, cell.torch, cell.cuda, cell.arch)
        gpus = _USUAL_GPU_ARCHS if "auto" in cell.gpu_arch else len(cell.gpu_arch)
        if isinstance(cell, PortableCell):
            releases = len((*cell.releases, *cell.forks))
            code = _DEVICE_CODE_OF_AN_OP * len(cell.ops)
            code += _OF_THE_EVOFORMER if "evoformer_attn" in cell.ops else 0
            seconds += _PORTABLE_CELL + _PORTABLE_RELEASE * releases
            seconds += code * gpus * (1 + releases / _RELEASES_FOR_EACH_VERSION)
        elif cell.flavour.is_cpu:
            seconds += _CPU_CELL * len(cell.ops) / _CPU_OPS
        else:
            whole = _CUDA_CELL + (0 if stack in stacks else _EACH_GPU_ARCH * gpus)
            seconds += whole * len(cell.ops) / _CUDA_OPS
        stacks.add(stack)
    torches = {(cell.torch, cell.flavour, cell.arch, cell.python) for cell in cells}
    gigabytes = (
        sum(_CPU_TORCH if flavour.is_cpu else _CUDA_TORCH for _, flavour, _, _ in torches)
        + _NVIDIA_LIBRARIES * len({torch[:3] for torch in torches if not torch[1].is_cpu})
        + _TOOLCHAIN * len({torch[1:3] for torch in torches})
    )
    return Estimate(seconds / 3600, gigabytes)
