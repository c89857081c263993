"""What a call of a portable op costs beside DeepSpeed's JIT, where its kernel has nothing to do."""

from __future__ import annotations

from collections.abc import Iterator

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel

from . import baseline
from .bench import Bench, Row
from .factory import CPU_TORCH
from .machine import new_machine, portable_wheel, speed, take_turns

_TARGETS = {"2.4.1+cu121": 0.5, CPU_TORCH: 0.9}
"""Only the second has DLPack's table."""


def measure(bench: Bench) -> Iterator[Row]:
    wheels = [portable_wheel(bench), write_loader_wheel(bench.new_folder(), loader_version)]
    for torch, target in _TARGETS.items():
        cell, stack = bench.fetch(torch=torch, ops="cpu_adam")
        variables = baseline.variables(bench.job, cell, stack, bench.new_folder())
        variables["DS_ACCELERATOR"] = "cpu"
        machines = [new_machine(bench, stack, variables, found) for found in (wheels, [])]
        for name, (portable, jit) in take_turns("calls", machines).items():
            yield speed(f"torch {torch}, {name}", portable, jit, target)
