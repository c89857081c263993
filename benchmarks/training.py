"""What a training machine gains and pays, against DeepSpeed's JIT with -march=native."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from functools import partial

from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel

from . import baseline
from .bench import Bench, Row
from .factory import CPU_OPS, CPU_TORCH
from .machine import Machine, new_machine, portable_wheel, speed, take_turns


def measure(bench: Bench) -> Iterator[Row]:
    cell, stack = bench.fetch(torch=CPU_TORCH, ops=[*CPU_OPS, "cpu_lion", "cpu_adagrad"])
    loader = write_loader_wheel(bench.new_folder(), loader_version)
    wheels = [[bench.build(cell), loader], [portable_wheel(bench), loader], []]
    variables = baseline.variables(bench.job, cell, stack, bench.new_folder())
    ours, portable, stock = (new_machine(bench, stack, variables, found) for found in wheels)

    def medians(runs: int, work: Callable[[Machine], float]) -> tuple[float, float]:
        """The two take turns, so that a change in the machine's speed falls on both."""
        pairs = [(work(ours), work(stock)) for _ in range(runs)]
        mine, theirs = map(statistics.median, zip(*pairs, strict=True))
        return mine, theirs

    bench.say("DeepSpeed's JIT")
    ours.first_load()
    cold = stock.first_load()
    load, warm = medians(5, Machine.first_load)
    yield Row.ratio("first load of cpu_adam, against a cold JIT", load, cold, 1000)
    yield Row.ratio("  against a warm JIT", load, warm, 50)
    portable.first_load()
    load = statistics.median(portable.first_load() for _ in range(5))
    yield Row.ratio("  the portable wheel's, against a warm JIT", load, warm, 50)
    medians(1, partial(Machine.launch, ranks=2))
    for ranks, runs, target in ((2, 5, 1.8), (8, 3, 1.4)):
        pair = medians(runs, partial(Machine.launch, ranks=ranks))
        yield Row.ratio(f"launch to first step, {ranks} ranks", *pair, target)
    hooked, plain = medians(300, Machine.start)
    added = (hooked - plain) * 1000
    yield Row("starting Python", f"{added:+.2f} ms", "under 1 ms", added < 1)

    yield from _kernels(ours, portable, stock)


def _kernels(*machines: Machine) -> Iterator[Row]:
    for name, (exact, portable, jit) in take_turns("kernels", machines).items():
        yield speed(name, exact, jit, 0.97)
        yield speed("  portable", portable, jit, 0.97)
