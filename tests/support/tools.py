"""Running programs from tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUPPORT = Path(__file__).parent
REPOSITORY = SUPPORT.parents[1]
AS_ROOT = ["--map-root-user"] if os.geteuid() else []
"""For unshare."""


def need(*names):
    """Return the first of these programs. Without one the test is skipped, or in CI fails."""
    folders = [Path(sys.executable).parent, REPOSITORY / ".venv/servers/bin", os.environ["PATH"]]
    folders += [REPOSITORY / ".venv/poetry/bin", "/usr/sbin"]
    for name in names:
        found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
        if found:
            return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


def run(*command, status=0, env=None, base=None, timeout=7200, **options):
    """Run a command, and check its exit status unless that is None. ``text`` has all it printed."""
    variables = {**(os.environ if base is None else base), **(env or {})}
    result = subprocess.run(
        [str(word) for word in command],
        env={key: str(value) for key, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    result.text = result.stdout + result.stderr
    assert status in (None, result.returncode), (
        f"{command} exited {result.returncode}:\n{result.text}"
    )
    return result


def shared_library(path, source, *flags):
    from_stdin = ["-x", "c", "-", "-x", "none"]
    run(need("cc"), "-shared", "-fPIC", "-s", *from_stdin, "-o", path, *flags, input=source)
    return path
