"""Measures the factory and its wheels beside DeepSpeed's own builds, and prints the ratios.

    python -m benchmarks [SUITE...]

With no name it runs all, which takes hours on 2 cores. Keep the machine idle.
Downloads come from the factory's cache. Exits 1 on a miss.
"""

from __future__ import annotations

import argparse
import os
import platform
import sys

from . import calls, cost, factory, inference, install, portable, replay, training
from .bench import Bench

SUITES = {
    "calls": calls.measure,
    "cpu": cost.cold_cpu,
    "every-gpu": cost.every_gpu,
    "idle": factory.idle,
    "inference": inference.measure,
    "install": install.measure,
    "portable": portable.measure,
    "replay": replay.measure,
    "training": training.measure,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    portable.add_options(parser)
    replay.add_options(parser)
    options = parser.parse_args()
    names = options.suites or list(SUITES)
    suites = {"portable": portable.with_options(options), "replay": replay.with_options(options)}
    if unknown := set(names) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)}. Use: {', '.join(SUITES)}")
    cores = len(os.sched_getaffinity(0))
    print(f"{platform.machine()}, {cores} cores, Python {platform.python_version()}")
    missed = False
    with Bench.open() as bench:
        for name in names:
            for row in suites.get(name, SUITES[name])(bench):
                print(row, flush=True)
                missed |= not row.met
    return missed


if __name__ == "__main__":
    sys.exit(main())
