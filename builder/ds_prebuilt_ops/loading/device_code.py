"""Whether an op's device code suits this node's GPUs and driver."""

from __future__ import annotations

import sys

from ..spec.environment import Torch
from ..spec.manifest import Manifest, Op
from ..spec.names import numbers
from . import gpu, refusals


def reach(gpu_arch: list[str], cuda: str) -> tuple[int, int]:
    """Count the GPUs here that can run the code, and those that need not compile it first."""
    running = [one for one in gpu.candidates() if gpu.can_run(gpu_arch, one, cuda)]
    return len(running), sum(gpu.has_machine_code(gpu_arch, one, cuda) for one in running)


def for_this_node(manifest: Manifest, versions: list[Op], torch: Torch | None) -> Op:
    """Of an op's builds for several generations, take the newest that every GPU here runs."""
    op, cuda, gpus = versions[0], manifest.target.cuda, gpu.candidates()
    for on_the_host in (one for one in versions if one.cpu_jobs_only):
        if (torch and torch.flavour.is_cpu) or not (gpus or _has_a_sign_of_a_gpu()):
            return on_the_host
    versions = [one for one in versions if not one.cpu_jobs_only]
    if not versions:
        raise refusals.no_gpu_half(op.name)
    op = versions[0]
    if gpus and not gpus[0].has_driver_for(cuda):
        raise refusals.old_driver(manifest, gpus[0], f"{numbers(cuda)[0]}.0")
    if len({tuple(one.gpu_arch) for one in versions}) > 1:
        for op in sorted(versions, key=lambda op: numbers(op.gpu_arch[0]), reverse=True):
            if all(gpu.can_run(op.gpu_arch, one, cuda) for one in gpus):
                return op
        raise refusals.mixed_gpus(versions, gpus)
    if gpus and not any(gpu.can_run(op.gpu_arch, one, cuda) for one in gpus):
        if gpu.has_ptx(op.gpu_arch, gpus[0]):
            raise refusals.old_driver(manifest, gpus[0], cuda)
        raise refusals.other_gpu(manifest, op, gpus[0])
    return op


def _has_a_sign_of_a_gpu() -> bool:
    """An op without its CUDA half aborts a GPU job. torch comes last: it starts the driver."""
    torch = sys.modules.get("torch")
    return gpu.may_be_present() or bool(torch and torch.cuda.is_available())
