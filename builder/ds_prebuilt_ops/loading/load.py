"""Decides whether the installed wheel can serve an op on this node, and loads it."""

from __future__ import annotations

import functools
import os
import threading
from types import ModuleType

from ..errors import OpUnavailableError
from ..spec import environment
from ..spec.manifest import Op
from ..spec.names import BUILD_COMMAND
from . import installed, sources
from .installed import InstalledWheel

LOCK = threading.RLock()
"""The threads of one process take turns at loading ops."""

# A child would otherwise inherit it from a thread that it does not have, and wait for ever.
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )

_loaded: dict[str, ModuleType] = {}
_environment = functools.cache(environment.current)


@functools.cache
def fitting_wheel() -> InstalledWheel:
    """Return the installed wheel, provided that it fits the installed torch and DeepSpeed."""
    wheel = installed.find()
    found = sources.wheel_differences(wheel.manifest, _environment())
    if found:
        from . import refusals

        raise refusals.misfit(wheel.manifest, found)
    return wheel


def op_for(builder: str) -> Op | None:
    return next((op for op in fitting_wheel().manifest.ops if op.builder == builder), None)


def choose(name: str, builder: str) -> tuple[Op, str]:
    """Return the op that stands in for a builder, and the best instruction set for this CPU."""
    wheel, op = fitting_wheel(), op_for(builder)
    if op is None:
        from . import refusals

        raise refusals.lacking(wheel.manifest, name, builder)
    instruction_set = wheel.best_instruction_set(op)
    if instruction_set is None:
        raise OpUnavailableError(
            f"{name} needs a CPU with {' or '.join(op.files)}, and this one has only "
            f"{wheel.runnable[-1]}. Run the job on such a node."
        )
    return op, instruction_set


def load(name: str, builder: str) -> ModuleType:
    with LOCK:
        if builder not in _loaded:
            op, instruction_set = choose(name, builder)
            _check_sources(op)
            _check_gpu(op)
            _loaded[builder] = fitting_wheel().open(op, instruction_set)
        return _loaded[builder]


def _check_sources(op: Op) -> None:
    target = fitting_wheel().manifest.target
    if changed := sources.changed_file(op, target, _environment().deepspeed):
        raise OpUnavailableError(
            f"{changed} is not the file that the wheel's {op.name} was compiled from, so that "
            f"would compute something else. Build it from your sources: {BUILD_COMMAND}"
        )


def _check_gpu(op: Op) -> None:
    if not (op.gpu_arch or op.cpu_jobs_only):
        return
    from . import gpu  # Only here, as every job pays for what this module imports.

    gpus = gpu.candidates()
    if op.cpu_jobs_only:
        # A wrong guess here trains nothing and says nothing, so any sign of a GPU counts.
        if gpus or gpu.may_be_present():
            raise OpUnavailableError(
                f"This {op.name} was built without nvcc, so it would skip the update of "
                "half-precision parameters on a GPU. It serves only jobs with no GPU in sight "
                '(CUDA_VISIBLE_DEVICES=""). For GPU jobs, use DeepSpeed 0.14.3 or newer.'
            )
        return
    manifest = fitting_wheel().manifest
    if gpus and not any(gpu.can_run(op.gpu_arch, one, manifest.target.cuda) for one in gpus):
        from ..spec import advice

        fix = advice.for_more(manifest, "gpu_arch", gpus[0].arch)
        raise OpUnavailableError(
            f"{op.name} has neither machine code nor PTX for {gpus[0]}. It was built for "
            f"{', '.join(op.gpu_arch)}.\n{fix}"
        )
