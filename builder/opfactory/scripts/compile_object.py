"""Makes one object file, from the cache if it can.

Usage, in a cell's project: compile_object.py STEP
STEP is a JSON file with the ``command``, and a ``key`` for what ccache cannot see in that.
"""

from __future__ import annotations

import contextlib
import hashlib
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

_EMPTY = "own/empty.c"
_OF_THE_PREPROCESSOR = re.compile(r"-[DUI].*|-isystem|-include|--include=.*")
_PLACES = re.compile(rb"(?m)^(# \d+ .*|\s*)\n")
_OUT_OF_MEMORY = re.compile(r"\bKilled\b|signal 9|out of memory|Cannot allocate memory")


def main(step_file: str) -> int:
    step = json.loads(Path(step_file).read_text())
    command = [*step["command"], "-o", step["output"]]
    variables: dict[str, str] = {}
    if os.access(CCACHE, os.X_OK):
        command, variables = _through_ccache(step, command)
    gpus = set(re.findall(r"arch=(compute_\w+)", " ".join(step["command"])))
    spare = _spare_slots(len(gpus) - 1)
    # Another cell may be compiling the same, and then it is in the cache in a moment.
    with _locked(Path(os.environ.get(TURNS, "."), step["name"])), _slot(), spare as more:
        if more:  # It gives the same object, so ccache must not see it.
            variables["NVCC_APPEND_FLAGS"] = f"--threads={1 + more}"
        result = subprocess.run(
            command,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    if result.returncode == 0:
        statistics = Path(step["output"] + STATISTICS)
        is_reused = statistics.exists() and "_cache_hit" in statistics.read_text()
        print(f"{result.stdout}{REPORT}{'reused' if is_reused else 'compiled'} {step['label']}")
        return 0
    if result.returncode in (-9, 137, 247) or _OUT_OF_MEMORY.search(result.stdout):
        Path(KILLED).write_text(step["label"])
    print(f"{shlex.join(step['command'])}\n{result.stdout}")
    return 1


def _through_ccache(step: dict[str, Any], command: list[str]) -> tuple[list[str], dict[str, str]]:
    """ccache hashes the preprocessor's output, which shows a header that hides another."""
    output, key = step["output"], step["key"]
    variables = {"CCACHE_NODIRECT": "1", "CCACHE_STATSLOG": output + STATISTICS}
    if command[0].endswith("nvcc"):
        with _slot():
            text = _preprocessed(step["command"])
        if text is None:
            return command, {}
        # ccache cannot preprocess for several GPUs. So it gets an empty file and that hash, and
        # where it lacks the object it runs this script in the place of a compiler.
        key = step["name"] = hashlib.sha256(f"{key} {text}".encode()).hexdigest()
        script = Path(f"{output}.sh")
        script.write_text(f"#!/bin/sh\nexec {shlex.join(command)}\n")
        script.chmod(0o755)
        variables["CCACHE_PREFIX"] = f"./{script}"
        command = [command[command.index("-ccbin") + 1], "-c", _EMPTY, "-o", output]
    return [CCACHE, *command], variables | {"CCACHE_COMPILERCHECK": f"string:{key}"}


def _preprocessed(command: list[str]) -> str | None:
    """Hash nvcc's options, and the text that it compiles for the host and for each GPU.

    Releases that differ only in comments, or in code for other vendors, then share the object.
    """
    options = (
        word
        for before, word in zip(command, command[1:])
        if not _OF_THE_PREPROCESSOR.fullmatch(word) and before not in ("-isystem", "-include")
    )
    found = hashlib.sha256(shlex.join(options).encode())
    has_places = not {"-g", "-G", "-lineinfo", "--generate-line-info"}.isdisjoint(command)
    steps = subprocess.run([*command, "--dryrun"], capture_output=True, text=True).stderr
    passes = [line for line in steps.splitlines() if " -E " in line and command[-1] in line]
    for line in passes:
        words = shlex.split(line.removeprefix("#$ "))
        result = subprocess.run(words[: words.index("-o")], capture_output=True)
        if result.returncode:
            return None  # nvcc will say why.
        found.update(result.stdout if has_places else _PLACES.sub(b"", result.stdout))
    return found.hexdigest() if passes else None


@contextlib.contextmanager
def _locked(path: Path, wait: bool = True) -> Iterator[None]:
    import fcntl  # The factory imports this file's constants on Windows too.

    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


@contextlib.contextmanager
def _slot() -> Iterator[None]:
    """Wait for one of the run's slots. After a compiler was killed for memory, take them all."""
    slots = _slots()
    with contextlib.ExitStack() as held:
        if "OPFACTORY_ALONE" in os.environ:
            for slot in slots:
                held.enter_context(_locked(slot))
        else:
            while slots and not any(_take(held, slot) for slot in slots):
                time.sleep(0.1)
        yield


@contextlib.contextmanager
def _spare_slots(wanted: int) -> Iterator[int]:
    """Take up to that many more, so that nvcc can compile for its GPUs side by side.

    They stay taken until the slowest GPU is done. So half of the slots are never taken this way.
    """
    slots, taken = _slots(), 0
    with contextlib.ExitStack() as held:
        for slot in slots[len(slots) // 2 + 1 :]:
            taken += taken < wanted and _take(held, slot)
        yield taken


def _slots() -> list[Path]:
    return sorted(Path(os.environ[TURNS]).glob(f"{SLOT}*")) if TURNS in os.environ else []


def _take(held: contextlib.ExitStack, slot: Path) -> bool:
    try:
        held.enter_context(_locked(slot, wait=False))
    except BlockingIOError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
