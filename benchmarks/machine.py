"""An environment in which a probe runs, and the timing of several beside each other."""

from __future__ import annotations

import contextlib
import json
import socket
import statistics
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opfactory.provision import pip
from opfactory.provision.stack import Stack

from .bench import Bench, Row, timed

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

    def serve(self, name: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.python, _PROBES / f"{name}.py"],
            env=self.variables,
            cwd=self.bench.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def start(self) -> float:
        return timed(lambda: subprocess.run([self.python, "-c", ""], env=self.variables))[1]


def portable_wheel(bench: Bench) -> Path:
    return bench.build(*bench.matrix(python="any", torch="any", cuda="cpu")[1])


def take_turns(script: str, machines: Sequence[Machine]) -> dict[str, list[Sequence[float]]]:
    """Return each machine's times for each of a probe's cases.

    A shared machine's speed can halve within seconds, so the processes take short turns.
    A process's speed also depends on where its memory lies, so there are several such groups.
    """
    turns: dict[str, list[list[float]]] = {}
    for _ in range(_GROUPS):
        with contextlib.ExitStack() as stack:
            probes = [stack.enter_context(machine.serve(script)) for machine in machines]
            names, *_same = (_result(probe.stdout or ()) for probe in probes)
            for name in names:
                for _ in range(_TURNS):
                    turns.setdefault(name, []).append([_ask(probe, name) for probe in probes])
    return {name: list(zip(*times, strict=True)) for name, times in turns.items()}


def speed(name: str, ours: Sequence[float], theirs: Sequence[float], target: float) -> Row:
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


def new_machine(
    bench: Bench, stack: Stack, variables: dict[str, str], wheels: list[Path]
) -> Machine:
    folder = bench.new_folder()
    subprocess.run([stack.python, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/python*/site-packages"))
    stack.expose_in(site)
    pip.unpack(wheels, site)
    return Machine(bench, folder / "bin/python", variables)
