import subprocess
import sys

import psutil
import pytest

from opfactory.system.process import first_error

# Like a build: a command that starts a child in a process group of its own, and never stops it.
FACTORY = """
import os, sys, pathlib
from opfactory import cli
from opfactory.system.process import Log
script = "setsid sleep 600 & echo $!; wait"
cli.app = lambda *_: Log(pathlib.Path(sys.argv[1])).run(
    "", ["sh", "-c", script], env=os.environ, on_line=lambda line: print(line, end="", flush=True)
)
cli.main()
"""


def test_sigterm_stops_what_a_command_has_started(tmp_path):
    command = [sys.executable, "-c", FACTORY, tmp_path / "log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as factory:
        compiler = psutil.Process(int(factory.stdout.readline()))
        factory.terminate()
    psutil.wait_procs([compiler], timeout=10)
    assert not compiler.is_running() or compiler.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "cause",
    [
        "bin/x86_64-conda-linux-gnu-ld: a.o:(.bss+0x8): multiple definition of `x'",
        "/usr/bin/ld: cannot find -laio: No such file or directory",
        "a.cpp:(.text+0x5): undefined reference to `x'",
    ],
)
def test_a_failed_link_is_explained_by_the_linkers_own_error(cause):
    before = "build: 3 steps\nld: warning: odd\nld: a.o: in function `main':\n"
    output = f"{before}{cause}\ncollect2: error: ld returned 1 exit status\n"
    assert first_error(output).strip() == cause
