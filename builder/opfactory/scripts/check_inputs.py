"""Fails if an op lacks a header or a library, so that this is known before the long compiles.

Usage, in a cell's project: check_inputs.py COMMANDS OP
COMMANDS is a JSON file. They preprocess the op's files as one, and link an empty library.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from pathlib import Path

# Any other error may come from reading the files as one, so it is left to the real compile.
_MISSING = re.compile(r"No such file or directory|cannot find -l")


def main(commands: str, op: str) -> int:
    for command in json.loads(Path(commands).read_text()):
        result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
        if result.returncode and _MISSING.search(result.stderr):
            cause = next(filter(_MISSING.search, result.stderr.splitlines()))
            print(f"ERROR: {op} needs a file that neither torch nor the toolchain has: {cause}")
            print("  Add its package in recipes/fixes.yaml, or leave the op out of `ops`.")
            print(result.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
