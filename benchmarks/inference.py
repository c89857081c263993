"""The host's time for one token of transformer_inference, on the stand-in for the CUDA runtime."""

from __future__ import annotations

from collections.abc import Iterator

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel

from . import baseline
from .bench import Bench, Row
from .factory import CUDA_TORCH
from .gpu_runtime import AS_AN_OPS_OWN, AS_THE_DRIVER, compile_runtime, unverified_wheel
from .machine import new_machine, speed, take_turns

_CELL = {"deepspeed": "0.20.4", "ops": "transformer_inference", "gpu_arch": "9.0+PTX"}


def measure(bench: Bench) -> Iterator[Row]:
    job, folder = bench.job, bench.new_folder()
    exact, stack = bench.fetch(torch=CUDA_TORCH, **_CELL)
    (portable,) = bench.matrix(python="any", torch="any", cuda=exact.cuda, **_CELL)[1]
    variables = baseline.variables(job, exact, stack, folder)
    own = compile_runtime(job, variables, folder / "cudart.o", *AS_AN_OPS_OWN)
    shared = compile_runtime(job, variables, folder / "libcuda.so.1", *AS_THE_DRIVER)
    loader = write_loader_wheel(folder, loader_version)
    wheels = [unverified_wheel(job, portable, own, folder), bench.build(exact)]
    variables |= {"LD_PRELOAD": str(shared)}
    machines = [new_machine(bench, stack, variables, [wheel, loader]) for wheel in wheels]
    for name, (ours, theirs) in take_turns("tokens", machines).items():
        yield speed(f"a token of {name}", ours, theirs, 0.9)
