"""Makes one object file, from the cache if it can, else in the first way that compiles.

Usage, in a cell's project: compile_object.py STEP
STEP is a JSON file. Its ``ways`` run from the quickest shortcut to the plain way. Each is a list
of commands, whose objects ``combine`` joins. ``key`` is what ccache cannot see in those.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

CCACHE = "toolchain/ccache"
KILLED = "killed"
"""A file of this name tells the PEP 517 hooks that memory ran out."""
REPORT = "opfactory: "

_OUT_OF_MEMORY = re.compile(r"\bKilled\b|signal 9|out of memory|Cannot allocate memory")
# If these led to the plain way, the same inputs would not always give the same bytes.
_NOT_THE_CODE = re.compile(r"No space left|quota exceeded|Input/output error|signal (\d|term)")


def main(step_file: str) -> int:
    step = json.loads(Path(step_file).read_text())
    if os.access(CCACHE, os.X_OK):
        # ccache keeps no failures, so a shortcut that fails would be compiled on every run.
        # It runs this prefix in front of the compiler only when it has no answer.
        only_cached = {"CCACHE_PREFIX": shutil.which("false") or "false"}
        if any(_make(step, way, only_cached).returncode == 0 for way in step["ways"]):
            print(f"{REPORT}reused {step['label']}")
            return 0
    for number, way in enumerate(step["ways"]):
        result = _make(step, way, {})
        if result.returncode == 0:
            print(f"{result.stdout}{REPORT}compiled {step['label']}{', the plain way' * number}")
            return 0
        if result.returncode in (-9, 137, 247) or _OUT_OF_MEMORY.search(result.stdout):
            Path(KILLED).write_text(step["label"])
            break
        if "error" not in result.stdout or _NOT_THE_CODE.search(result.stdout):
            break
    print(f"{shlex.join(result.args)}\n{result.stdout}")
    return 1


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
    for command in commands:
        result = subprocess.run(
            command,
            env={**os.environ, **variables, "CCACHE_COMPILERCHECK": f"string:{step['key']}"},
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
