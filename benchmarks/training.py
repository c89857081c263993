"""What a training machine gains and pays, against DeepSpeed's JIT with -march=native."""

from __future__ import annotations

import contextlib
import json
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opfactory import pipeline
from opfactory.backends import HostBackend
from opfactory.blueprint import resolve
from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.distribution import write_loader_wheel
from opfactory.provision import pip
from opfactory.provision.stack import Stack

from . import baseline
from .bench import Bench, Row, timed
from .factory import CPU_OPS, CPU_TORCH

_PROBES = Path(__file__).with_name("probes")
_GROUPS, _TURNS = 6, 15


@dataclass(frozen=True)
class Machine:
    bench: Bench
    python: Path
    variables: dict[str, str]

    def probe(self, name: str, *arguments: str, launcher: Sequence[str] = ()) -> dict[str, float]:
        command = [str(self.python), *launcher, str(_PROBES / f"{name}.py"), *arguments]
        output = self.bench.job.log.run(name, command, env=self.variables, cwd=self.bench.folder)
        return dict(_result(output.splitlines()))

    def first_load(self) -> float:
        return self.probe("first_load")["seconds"]

    def launch(self, ranks: int) -> float:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        start = time.time()
        return self.probe("first_step", launcher=launcher)["stepped"] - start

    def kernels(self) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.python, _PROBES / "kernels.py"],
            env=self.variables,
            cwd=self.bench.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self) -> float:
        return timed(lambda: subprocess.run([self.python, "-c", ""], env=self.variables))[1]


def measure(bench: Bench) -> Iterator[Row]:
    cell, stack = bench.fetch(torch=CPU_TORCH, ops=[*CPU_OPS, "cpu_lion", "cpu_adagrad"])
    loader = write_loader_wheel(bench.new_folder(), loader_version)
    wheels = [[bench.build(cell, stack), loader], [_portable_wheel(bench), loader], []]
    variables = baseline.variables(bench.job, cell, stack, bench.new_folder())
    ours, portable, stock = (_machine(bench, stack, variables, found) for found in wheels)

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


def _portable_wheel(bench: Bench) -> Path:
    (cell,) = bench.matrix(python="any", torch="any", cuda="cpu")[1]
    blueprint = resolve(bench.job, cell)
    return pipeline.produce(bench.job, blueprint, HostBackend(), bench.new_folder())[0]


def _kernels(*machines: Machine) -> Iterator[Row]:
    """A shared machine's speed can halve within seconds, so the processes take short turns.

    A process's speed also depends on where its memory lies, so there are several such groups.
    """
    turns: dict[str, list[list[float]]] = {}
    for _ in range(_GROUPS):
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(machine.kernels()) for machine in machines]
            names, *_same = (_result(probe.stdout or ()) for probe in probes)
            for name in names:
                for _ in range(_TURNS):
                    turns.setdefault(name, []).append([_ask(probe, name) for probe in probes])
    for name, times in turns.items():
        exact, portable, jit = zip(*times, strict=True)
        if name == "four tiny tensors":
            yield _speed(f"portable against exact: {name}", portable, exact, 1)
        else:
            yield _speed(name, exact, jit, 0.97)
            yield _speed("  portable", portable, jit, 0.97)


def _speed(name: str, ours: Sequence[float], theirs: Sequence[float], target: float) -> Row:
    low, ratio, high = statistics.quantiles(b / a for a, b in zip(ours, theirs, strict=True))
    mine = statistics.median(ours) * 1000
    figure = f"{mine:.3g} ms: {ratio:.2f}x, quartiles {low:.2f} and {high:.2f}"
    return Row(name, figure, f"{target:g}x", ratio >= target)


def _ask(probe: subprocess.Popen[str], name: str) -> float:
    time.sleep(0.02)  # The other's OpenMP threads spin for a while.
    print(name, file=probe.stdin, flush=True)
    return float(_result(probe.stdout or ()))


def _result(lines: Iterable[str]) -> Any:
    for line in lines:
        if "RESULT " in line:
            return json.loads(line.rpartition("RESULT ")[2])
    raise SystemExit("a probe ended with no result")


def _machine(bench: Bench, stack: Stack, variables: dict[str, str], wheels: list[Path]) -> Machine:
    folder = bench.new_folder()
    subprocess.run([stack.python, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/python*/site-packages"))
    stack.expose_in(site)
    pip.unpack(wheels, site)
    return Machine(bench, folder / "bin/python", variables)
