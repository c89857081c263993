"""Where no wheel can ever serve an op. The loader then leaves it to DeepSpeed, in any mode.

This is asked only once an op has been refused. Tests hold its tables to the factory's recipes.
"""

from __future__ import annotations

from ..spec import advice
from ..spec.environment import Environment
from ..spec.fit import public
from ..spec.names import PORTABLE_PYTHON, PORTABLE_TORCH, numbers
from . import gpu

PORTABLE_FROM = (0, 12, 4)
PORTABLE_HOST_OPS = {
    *("async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "deepspeed_shm_comm", "pin_memory"),
    *("reflow_cpu_adam", "reflow_cpu_lion", "utils"),
}
PORTABLE_GPU_OPS = {
    *("evoformer_attn", "fp_quantizer", "fused_adam", "fused_lamb", "fused_lion", "quantizer"),
    *("random_ltd", "spatial_inference", "transformer_inference"),
}
EXACT_GPU_OPS = {
    *("custom_collective", "cutlass_ops", "dc", "fused_glu", "gds", "inference_core_ops"),
    *("ragged_device_ops", "ragged_ops", "stochastic_transformer", "transformer"),
}
_HAD_A_GPU_HALF, _GPU_HALF_UNTIL = {"cpu_adagrad", "cpu_adam", "cpu_lion"}, (0, 14, 3)
_LINK_DEEPSPEED_KERNELS = ("cutlass_ops", "ragged_device_ops")


def of_every_op(here: Environment, accelerator: str) -> str:
    """Return the sentence that says why no op at all can be prebuilt, if none can."""
    if found := advice.platform_limit(here):
        return found
    if accelerator not in ("cpu", "cuda"):
        return f"No op is prebuilt for DeepSpeed's {accelerator} accelerator."
    if here.torch and here.torch.flavour.is_other and not _may_have_portable(here):
        return (
            f"torch is for {here.torch.cuda}, so only the portable wheel could serve it, and that "
            "is for newer versions of Python, torch or DeepSpeed."
        )
    return ""


def of(name: str, here: Environment, accelerator: str) -> str:
    """The same for one op. The ops that share a cause share its sentence, and so one notice."""
    if found := of_every_op(here, accelerator):
        return found
    if not (here.torch and here.deepspeed):
        return ""
    flavour, release = here.torch.flavour, numbers(public(here.deepspeed.version))
    if why := _unbuildable(name, here.machine, numbers(here.torch.version), release):
        return f"{name} cannot be prebuilt: {why}."
    if accelerator == "cpu":
        return ""
    has_gpu_half = name in _HAD_A_GPU_HALF and release < _GPU_HALF_UNTIL
    if flavour.is_other and (has_gpu_half or name not in PORTABLE_HOST_OPS):
        return of_gpu_ops(here)
    gpus = gpu.candidates() if flavour.is_cuda else []
    if flavour.is_cuda and numbers(flavour) < (12,):
        # The portable wheel brings its own CUDA, which asks only for a newer driver.
        is_portable = _may_have_portable(here) and all(one.has_driver_for("12.0") for one in gpus)
        needs_portable = has_gpu_half or name in PORTABLE_GPU_OPS
        if name in EXACT_GPU_OPS or (needs_portable and not is_portable):
            return "Not every GPU op can be prebuilt for CUDA 11: conda-forge has no nvcc for it."
    has_no_kernels = gpus and not any((8, 0) <= one.capability <= (9, 0) for one in gpus)
    if name in _LINK_DEEPSPEED_KERNELS and has_no_kernels:
        return f"{name} cannot be prebuilt: deepspeed-kernels is only for GPUs from 8.0 to 9.0."
    return ""


def of_gpu_ops(here: Environment) -> str:
    if here.torch and here.torch.flavour.is_other:
        return f"GPU ops are prebuilt only for CUDA, and torch is for {here.torch.cuda}."
    return ""


def _unbuildable(name: str, machine: str, torch: tuple[int, ...], release: tuple[int, ...]) -> str:
    if name == "deepspeed_ccl_comm":
        return "it needs Intel's oneCCL"
    if name == "sparse_attn":
        return "it needs torch 1"
    if name == "fp_quantizer" and release[:2] == (0, 19):
        return "in DeepSpeed 0.19 its source does not compile"
    if name == "gds" and torch < (2, 7):
        return "it needs cuFile, which comes with torch only from 2.7 on"
    if name == "dc" and torch < (2, 6):
        return "it needs torch 2.6 or newer"
    if name == "dc" and torch >= (2, 8) and release < (0, 17, 2):
        return "before DeepSpeed 0.17.2 it needs torch 2.6 or 2.7"
    if machine != "x86_64" and name in ("reflow_cpu_adam", "reflow_cpu_lion"):
        return "it has kernels only for x86-64"
    if machine != "x86_64" and name in _LINK_DEEPSPEED_KERNELS:
        return "it links libraries from deepspeed-kernels, which is only for x86-64"
    return ""


def _may_have_portable(here: Environment) -> bool:
    return (
        numbers(here.python) >= numbers(PORTABLE_PYTHON)
        and not (here.torch and numbers(here.torch.version) < numbers(PORTABLE_TORCH))
        and not (here.deepspeed and numbers(public(here.deepspeed.version)) < PORTABLE_FROM)
    )
