"""Makes one object file, from the cache if it can.

Usage, in a cell's project: compile_object.py STEP
STEP is a JSON file with the ``command``, and a ``key`` for what ccache cannot see in that.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CCACHE = "toolchain/ccache"
KILLED = "killed"
"""A file of this name tells the PEP 517 hooks that memory ran out."""
REPORT = "opfactory: "
TURNS = "OPFACTORY_TURNS"
"""Names a folder that the cells of a run share. Each compile locks one of its SLOT files."""
SLOT = "slot-"
STATISTICS = ".ccache"
"""Ends the name of the file, beside an object, in which ccache says what it did."""

_OUT_OF_MEMORY = re.compile(r"\bKilled\b|signal 9|out of memory|Cannot allocate memory")


def main(step_file: str) -> int:
    step = json.loads(Path(step_file).read_text())
    # Another cell may be compiling the same, and then it is in the cache in a moment.
    with _locked(Path(os.environ.get(TURNS, "."), step["name"])), _slot():
        result = _compile(step)
    if result.returncode == 0:
        statistics = Path(step["output"] + STATISTICS)
        is_reused = statistics.exists() and "_cache_hit" in statistics.read_text()
        print(f"{result.stdout}{REPORT}{'reused' if is_reused else 'compiled'} {step['label']}")
        return 0
    if result.returncode in (-9, 137, 247) or _OUT_OF_MEMORY.search(result.stdout):
        Path(KILLED).write_text(step["label"])
    print(f"{shlex.join(result.args)}\n{result.stdout}")
    return 1


def _compile(step: dict[str, Any]) -> subprocess.CompletedProcess[str]:
    output = step["output"]
    command = [*step["command"], "-o", output]
    variables = {
        "CCACHE_COMPILERCHECK": f"string:{step['key']}",
        "CCACHE_STATSLOG": output + STATISTICS,
    }
    if command[0].endswith("nvcc"):
        # nvcc preprocesses a file differently for each GPU, so ccache hashes the files it read.
        command += ["-MD", "-MF", f"{output}.d"]
        variables["CCACHE_DEPEND"] = "1"
    else:
        # ccache hashes the preprocessor's output, which shows a header that hides another.
        variables["CCACHE_NODIRECT"] = "1"
    return subprocess.run(
        [CCACHE, *command] if os.access(CCACHE, os.X_OK) else command,
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


@contextlib.contextmanager
def _locked(path: Path, wait: bool = True) -> Iterator[None]:
    import fcntl  # The factory imports this file's constants on Windows too.

    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


@contextlib.contextmanager
def _slot() -> Iterator[None]:
    """Wait for one of the run's slots. After a compiler was killed for memory, take them all."""
    slots = sorted(Path(os.environ[TURNS]).glob(f"{SLOT}*")) if TURNS in os.environ else []
    with contextlib.ExitStack() as held:
        if "OPFACTORY_ALONE" in os.environ:
            for slot in slots:
                held.enter_context(_locked(slot))
        else:
            while slots and not any(_take(held, slot) for slot in slots):
                time.sleep(0.1)
        yield


def _take(held: contextlib.ExitStack, slot: Path) -> bool:
    try:
        held.enter_context(_locked(slot, wait=False))
    except BlockingIOError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
