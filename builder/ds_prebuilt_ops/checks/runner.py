"""Checks every file of the installed wheel that this node can load."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import re
import resource
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

import torch

from ..loading import PATCHES_OFF, builders, gpu, triton
from ..loading.installed import InstalledWheel
from ..patches import torch_settings
from ..spec import accelerators
from ..spec.environment import package_folder
from ..spec.manifest import Op
from ..spec.names import numbers
from . import attention, inference, memory, optimizers, quantizers, references
from .isolation import CannotRunError, isolated

_REFERENCES: dict[str, Callable[[Any, str], None]] = {
    "async_io": memory.async_io,
    "cpu_adagrad": optimizers.cpu_adagrad,
    "cpu_adam": optimizers.cpu_adam,
    "cpu_lion": optimizers.cpu_lion,
    "deepspeed_shm_comm": memory.shm_comm,
    "evoformer_attn": attention.evoformer_attn,
    "fp_quantizer": quantizers.fp_quantizer,
    "fused_adam": optimizers.fused_adam,
    "fused_lamb": optimizers.fused_lamb,
    "fused_lion": optimizers.fused_lion,
    "inference_core_ops": inference.inference_core_ops,
    "pin_memory": memory.pin_memory,
    "quantizer": quantizers.quantizer,
    "random_ltd": inference.random_ltd,
    "reflow_cpu_adam": optimizers.reflow_cpu_adam,
    "reflow_cpu_lion": optimizers.reflow_cpu_lion,
    "spatial_inference": inference.spatial_inference,
    "transformer_inference": inference.transformer_inference,
    "utils": memory.utils,
}
_BUSY_CYCLES = 2 * 10**9


@dataclass(frozen=True)
class Result:
    op: str
    builder: str
    instruction_set: str
    device: str
    status: str
    """``ran``, ``loaded`` (but not run), ``skipped`` (not even loaded) or ``failed``."""
    detail: str
    file: str = ""


def run(wheel: InstalledWheel, *, best_only: bool = False) -> Iterator[Result]:
    """With ``best_only``, check only the CPU code that the loader would pick here."""
    torch_settings.supply_user_name()  # torch's own optimizers are the references.
    references.settle_dispatch()
    # A portable wheel lists the same files again where only a comment in their sources changed.
    for op in {(op.builder, *op.files.values()): op for op in wheel.manifest.ops}.values():
        device = "gpu" if _takes_gpu_tensors(op) else "cpu"
        for instruction_set, path in op.files.items():
            if best_only and (op.gpu_arch or instruction_set != wheel.best_instruction_set(op)):
                continue
            if instruction_set in wheel.runnable:
                check = functools.partial(_check, wheel, op, instruction_set)
                isolate = _expecting_an_abort if _aborts_on_load(wheel, op) else isolated
                status, detail = isolate(check, wheel.probe)
            else:
                status, detail = "skipped", f"this CPU lacks {instruction_set}"
            yield Result(op.name, op.builder, instruction_set, device, status, detail, path)


def run_through_deepspeed(wheel: InstalledWheel) -> Iterator[Result]:
    """Check that DeepSpeed's own builders, on each accelerator, reach the wheel's files."""
    ops = [op for op in wheel.manifest.ops if not _aborts_on_load(wheel, op)]
    folder, served = package_folder("deepspeed"), {name for op in ops for name in op.accelerators}
    for accelerator in sorted(one for one in served if not folder or accelerators.has(folder, one)):
        check = functools.partial(_load_with_builders, wheel, ops, accelerator)
        status, detail = isolated(check, wheel.probe)
        yield Result("(DeepSpeed's builders)", "", "", accelerator, status, detail)


def run_triton(wheel: InstalledWheel) -> Iterator[Result]:
    """Launch one kernel, if the installed Triton should need no C compiler for it."""
    folder = package_folder("triton")
    if folder is None or not wheel.manifest.target.flavour.is_cuda:
        return
    if in_c := triton.compiled_in_c(folder, wheel):
        status, detail = "skipped", f"it needs a C compiler, for {' and '.join(in_c)}"
    else:
        with tempfile.TemporaryDirectory() as cache:
            status, detail = isolated(functools.partial(_launch_kernel, cache), wheel.probe)
    yield Result("(a Triton kernel)", "", "", "gpu", status.replace("loaded", "skipped"), detail)


def gpu_name() -> str | None:
    """Name the GPU that the checks run on. A child asks, so that this process can still fork."""
    name, problem = isolated(lambda: gpu.current(torch).name)
    return None if problem else name


def _aborts_on_load(wheel: InstalledWheel, op: Op) -> bool:
    """Before DeepSpeed 0.19, dc has CUDA streams for global variables, and so needs a GPU."""
    is_old_dc = op.name == "dc" and numbers(wheel.manifest.target.deepspeed) < (0, 19)
    return is_old_dc and gpu_name() is None


def _expecting_an_abort(check: Callable[[], str], probe: ctypes.CDLL | None) -> tuple[str, str]:
    """It is still worth trying: a missing library or symbol is an error before that abort."""

    def quietly() -> str:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        return check()

    status, detail = isolated(quietly, probe)
    if detail.startswith(f"crashed: {signal.strsignal(signal.SIGABRT)}"):
        return "skipped", "it needs a GPU even to load"
    return status, detail


def _launch_kernel(cache: str) -> str:
    if not torch.cuda.is_available():
        raise CannotRunError("no GPU here")
    if torch.cuda.get_device_capability() < (8, 0):
        raise CannotRunError("Triton supports only GPUs from compute capability 8.0 on")
    os.environ.pop("CC", None)
    os.environ.update(PATH=cache, TRITON_CACHE_DIR=cache)
    importlib.import_module(".triton_kernel", __package__).launch()
    return "ran"


def _takes_gpu_tensors(op: Op) -> bool:
    """Before DeepSpeed 0.14.3 the CPU optimizers hold device code, but work on host tensors."""
    return bool(op.gpu_arch) and not op.name.startswith("cpu_")


def _check(wheel: InstalledWheel, op: Op, instruction_set: str) -> str:
    before = _openmp_runtimes()
    if op.name in ("async_io", "gds"):
        _share_pin_memory(wheel, op)
    module = wheel.open(op, instruction_set)
    # Python may have been told to bind lazily. This fails on any unresolved symbol.
    ctypes.CDLL(module.__file__, mode=os.RTLD_NOW)
    after = _openmp_runtimes()
    if len(after) > max(len(before), 1):
        raise AssertionError(
            f"it brings a second OpenMP runtime: {', '.join(sorted(after - before))}"
        )
    if op.gpu_arch:
        if not torch.cuda.is_available():
            raise CannotRunError("no GPU here")
        device = gpu.current(torch)
        if not gpu.can_run(op.gpu_arch, device, wheel.manifest.target.cuda):
            raise CannotRunError(f"no code for {device}")
    if op.name not in _REFERENCES:
        raise CannotRunError("no reference for this op")
    _REFERENCES[op.name](module, "cuda" if _takes_gpu_tensors(op) else "cpu")
    if op.gpu_arch and not _takes_gpu_tensors(op):
        optimizers.cuda_half(module, op.name.removeprefix("cpu_"))
    elif op.gpu_arch and op.name != "evoformer_attn":  # DeepSpeed gives its kernels no stream.
        # A kernel that went to the default stream all the same would wait there, and come too late.
        torch.cuda._sleep(_BUSY_CYCLES)
        with torch.cuda.stream(torch.cuda.Stream()):
            _REFERENCES[op.name](module, "cuda")
    return "ran"


def _share_pin_memory(wheel: InstalledWheel, caller: Op) -> None:
    """Do what the builders of async_io and gds do before they load their op."""
    for op in wheel.manifest.ops:
        is_its_own = not op.releases or set(op.releases) & set(caller.releases)
        if op.name == "pin_memory" and is_its_own:
            ctypes.CDLL(wheel.open(op, next(iter(op.files))).__file__, mode=os.RTLD_GLOBAL)
            return


def _load_with_builders(wheel: InstalledWheel, ops: list[Op], accelerator: str) -> str:
    accelerators.choose(package_folder("deepspeed"), accelerator)
    os.environ.update(DS_PREBUILT_OPS="strict")
    os.environ.pop(PATCHES_OFF, None)
    importlib.import_module("deepspeed")
    for op in ops:
        instruction_set = wheel.best_instruction_set(op)
        if accelerator in op.accelerators and instruction_set and not _needs_other_gpu(wheel, op):
            builders.named(op.builder).load()
            versions = (one for one in wheel.manifest.ops if one.builder == op.builder)
            paths = ((wheel.root / one.files[instruction_set]).resolve() for one in versions)
            if _mapped_files().isdisjoint(map(str, paths)):
                raise AssertionError(f"{op.builder} did not load the wheel's file")
    return "loaded"


def _needs_other_gpu(wheel: InstalledWheel, op: Op) -> bool:
    """Some ops exist only for some of the GPUs that their wheel is for."""
    cuda = wheel.manifest.target.cuda
    own = [one for one in gpu.candidates() if gpu.can_run(wheel.manifest.gpu_arch, one, cuda)]
    return bool(op.gpu_arch and own and not all(gpu.can_run(op.gpu_arch, one, cuda) for one in own))


def _openmp_runtimes() -> set[str]:
    return {path for path in _mapped_files() if re.match(r"lib[gi]?omp5?[-.]", Path(path).name)}


def _mapped_files() -> set[str]:
    return set(re.findall(r"(?m) (/.*)$", os.fsdecode(Path("/proc/self/maps").read_bytes())))
