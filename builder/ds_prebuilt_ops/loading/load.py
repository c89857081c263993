"""Decides whether an installed wheel can serve an op on this node, and loads it."""

from __future__ import annotations

import functools
import os
import threading
from types import ModuleType

from ..errors import OpUnavailableError, PrebuiltOpsError
from ..spec import environment
from ..spec.manifest import Manifest, Op
from ..spec.names import BINARY_PACKAGE, PORTABLE_PACKAGE, numbers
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


def fitting_wheel() -> InstalledWheel:
    """Return the exact wheel if it fits, and else the portable one."""
    return wheels()[0]


@functools.cache
def wheels() -> list[InstalledWheel]:
    """Return the installed wheels that fit here, each with the ops that it serves."""
    found, problems = _fitting()
    if not any(found):
        from . import refusals

        _fitting.cache_clear()  # A notebook may install a wheel, and try again.
        raise problems[0] if problems else refusals.no_wheel()
    if found[1] is None:
        return [wheel for wheel in found if wheel]
    from . import choice  # Only here, as every job pays for what this module imports.

    return choice.share_out(found[0], found[1], _environment().deepspeed)


@functools.cache
def _fitting() -> tuple[list[InstalledWheel | None], list[PrebuiltOpsError]]:
    """Return the exact wheel and the portable one, and why any that is installed is of no use."""
    found: list[InstalledWheel | None] = []
    problems = []
    for package in (BINARY_PACKAGE, PORTABLE_PACKAGE):
        try:
            wheel = installed.find_in(package)
            if wheel and (misfit := sources.wheel_differences(wheel.manifest, _environment())):
                from . import refusals

                raise refusals.misfit(wheel.manifest, misfit)
        except PrebuiltOpsError as error:
            wheel = None
            problems.append(error)
        found.append(wheel)
    return found, problems


def ops() -> list[Op]:
    return [op for wheel in wheels() for op in wheel.manifest.ops]


def op_for(builder: str) -> Op | None:
    return next((op for op in ops() if op.builder == builder), None)


def choose(name: str, builder: str) -> tuple[Op, str]:
    """Return the op that stands in for a builder, and the best instruction set for this CPU."""
    return _choose(name, builder, None)[1:]


def _choose(name: str, builder: str, stock: object) -> tuple[InstalledWheel, Op, str]:
    """With the ``stock`` builder itself, a portable op must also have that one's flags."""
    for wheel in wheels():
        if versions := [op for op in wheel.manifest.ops if op.builder == builder]:
            break
    else:
        from . import refusals

        (exact, portable), problems = _fitting()
        raise refusals.unserved(name, builder, exact, portable, problems, _environment().deepspeed)
    op = versions[0]
    if stock and op.flags:
        op = _with_flags_of(stock, versions)
    elif op.gpu_arch and len(versions) > 1 and not wheel.manifest.target.is_portable:
        op = _for_this_gpu(versions, wheel.manifest.target.cuda)
    instruction_set = wheel.best_instruction_set(op)
    if instruction_set is None:
        raise OpUnavailableError(
            f"{name} needs a CPU with {' or '.join(op.files)}, and this one has only "
            f"{wheel.runnable[-1]}. Run the job on such a node."
        )
    return wheel, op, instruction_set


def load(name: str, builder: str, stock: object = None) -> ModuleType:
    with LOCK:
        if builder not in _loaded:
            wheel, op, instruction_set = _choose(name, builder, stock)
            _check_sources(wheel.manifest, op)
            _check_gpu(wheel.manifest, op)
            _loaded[builder] = wheel.open(op, instruction_set)
        return _loaded[builder]


def _with_flags_of(stock: object, versions: list[Op]) -> Op:
    from ..spec import builder_flags

    try:
        flags = builder_flags.of(stock)
    except Exception as error:  # A fork's builder may do anything.
        flags = [f"({type(error).__name__}: {error})"]
    for op in versions:
        if op.flags == flags:
            return op
    from . import refusals

    raise refusals.other_flags(versions[-1], flags)


def _for_this_gpu(versions: list[Op], cuda: str) -> Op:
    """Of an op's builds for several generations, take the newest that every GPU here runs."""
    from . import gpu

    gpus = gpu.candidates()
    newest_first = sorted(versions, key=lambda op: numbers(op.gpu_arch[0]), reverse=True)
    for op in newest_first:
        if all(gpu.can_run(op.gpu_arch, one, cuda) for one in gpus):
            return op
    raise OpUnavailableError(
        f"No one build of {versions[0].name} runs on {' and '.join(sorted(set(map(str, gpus))))}. "
        f"There is one for each of: {'; '.join(', '.join(op.gpu_arch) for op in versions)}.\n"
        "Choose GPUs of one such kind with CUDA_VISIBLE_DEVICES, or build a wheel for them."
    )


def _check_sources(manifest: Manifest, op: Op) -> None:
    if changed := sources.changed_file(op, manifest.target, _environment().deepspeed):
        from . import refusals

        raise refusals.changed(op.name, changed)


def _check_gpu(manifest: Manifest, op: Op) -> None:
    if not (op.gpu_arch or op.cpu_jobs_only):
        return
    from . import gpu  # Only here, as every job pays for what this module imports.

    torch = _environment().torch
    if op.gpu_arch and torch and not (torch.flavour.is_cuda or torch.flavour.is_cpu):
        raise OpUnavailableError(f"{op.name} was built for CUDA, and torch is for {torch.cuda}.")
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
    if gpus and not any(gpu.can_run(op.gpu_arch, one, manifest.target.cuda) for one in gpus):
        from ..spec import advice

        fix = advice.for_more(manifest, "gpu_arch", gpus[0].arch)
        raise OpUnavailableError(
            f"{op.name} has neither machine code nor PTX for {gpus[0]}. It was built for "
            f"{', '.join(op.gpu_arch)}.\n{fix}"
        )
