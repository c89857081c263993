"""Makes one object file, from the cache if it can, else in the first way that compiles.

Usage, in a cell's project: compile_object.py STEP
STEP is a JSON file. Its ``ways`` run from the quickest shortcut to the plain way. Each is a list
of commands, whose objects ``combine`` joins. ``key`` is what ccache cannot see in those. ``after``
is the output of another step, which is needed only if this one has to compile. ``trial`` is a
command that must succeed on the object for the first way to count.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shlex
import shutil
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

_OUT_OF_MEMORY = re.compile(r"\bKilled\b|signal 9|out of memory|Cannot allocate memory")
# If these led to the plain way, the same inputs would not always give the same bytes.
_NOT_THE_CODE = re.compile(r"No space left|quota exceeded|Input/output error|signal (\d|term)")


def main(step_file: str) -> int:
    step = json.loads(Path(step_file).read_text())
    # Another cell may be compiling the same, and then it is in the cache in a moment.
    with _locked(Path(os.environ.get(TURNS, "."), step.get("name", "step"))):
        if Path(step["output"]).exists() and step["output"].endswith(".gch"):
            return 0
        if _is_restored(step):
            print(f"{REPORT}reused {step['label']}")
            return 0
        if step.get("after") and main(f"{step['after']}.json"):
            return 1
        with _slot():
            return _compile(step)


def _is_restored(step: dict[str, Any]) -> bool:
    # ccache keeps no failures, so a shortcut that fails would be compiled on every run.
    # It runs this prefix in front of the compiler only when it has no answer.
    only_cached = {"CCACHE_PREFIX": shutil.which("false") or "false"}
    ways = step["ways"] if os.access(CCACHE, os.X_OK) else []
    return any(_make(step, way, only_cached).returncode == 0 for way in ways)


def _compile(step: dict[str, Any]) -> int:
    for number, way in enumerate(step["ways"]):
        result = _make(step, way, {})
        if result.returncode == 0:
            print(f"{result.stdout}{REPORT}compiled {step['label']}{_how(step, number)}")
            return 0
        if result.returncode in (-9, 137, 247) or _OUT_OF_MEMORY.search(result.stdout):
            Path(KILLED).write_text(step["label"])
            break
        if "error" not in result.stdout or _NOT_THE_CODE.search(result.stdout):
            break
    Path(step["output"]).unlink(missing_ok=True)  # Half a precompiled header would be used.
    print(f"{shlex.join(result.args)}\n{result.stdout}")
    return 1


def _how(step: dict[str, Any], number: int) -> str:
    if number == 0:
        return ""
    return ", the plain way" if number == len(step["ways"]) - 1 else ", with fewer shortcuts"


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


def _make(
    step: dict[str, Any], way: list[list[str]], variables: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    output = step["output"]
    parts = [f"{output}.{number}.o" for number in range(len(way))] if way[1:] else [output]
    launcher = [CCACHE] if os.access(CCACHE, os.X_OK) else []
    commands = [
        [*launcher, *command, "-MD", "-MF", f"{part}.d", "-o", part]
        for command, part in zip(way, parts)
    ]
    if way[1:]:
        commands.append([*step["combine"], "-o", output, *parts])
    if step.get("trial") and way == step["ways"][0]:
        commands.append(step["trial"])
    # A cached object then also proves that the quicker ways fail. Otherwise a wheel's bytes would
    # depend on which other cells, with fewer shortcuts, had filled the cache.
    quicker = step["ways"][: step["ways"].index(way)]
    key = hashlib.sha256(json.dumps([step["key"], quicker]).encode()).hexdigest()
    for command in commands:
        result = subprocess.run(
            command,
            env={**os.environ, **variables, "CCACHE_COMPILERCHECK": f"string:{key}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if result.returncode:
            break
    return result


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
