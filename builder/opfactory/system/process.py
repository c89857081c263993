"""The one place that runs subprocesses. Their output goes to a log."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import FactoryError

Command = Sequence[str | Path]

_RUNNING: set[int] = set()
_TO_INTERRUPT: set[threading.Thread] = set()


class CommandError(FactoryError):
    def __init__(self, purpose: str, status: int, output: str) -> None:
        self.output = output
        super().__init__(f"{purpose} failed (exit status {status}):\n{first_error(output)}")


@dataclass(frozen=True)
class Log:
    path: Path

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text)

    def keep(self) -> Path:
        """Copy the log to a name that the next run of this work does not overwrite."""
        kept = self.path.with_suffix(f".failed-{datetime.now():%Y%m%d-%H%M%S-%f}.log")
        shutil.copy(self.path, kept)
        return kept

    def run(
        self,
        purpose: str,
        command: Command,
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> str:
        """Run a command with exactly these variables, and return what it printed."""
        arguments = [str(word) for word in command]
        self.write(redact(f"$ {shlex.join(arguments)}\n"))
        try:
            process = subprocess.Popen(
                arguments,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise FactoryError(
                f"{purpose} failed: cannot run {arguments[0]}: {error.strerror}"
            ) from error
        lines = []
        with process, self.path.open("a", encoding="utf-8", buffering=1) as file:
            try:
                _RUNNING.add(process.pid)
                _end_if_interrupted()  # After the start, or an interrupt could miss the process.
                for raw in process.stdout or ():
                    line = redact(raw)
                    lines.append(line)
                    file.write(line)
                    if on_line:
                        on_line(line)
                process.wait()
            except BaseException:
                _stop(process.pid)
                raise
            finally:
                _RUNNING.discard(process.pid)
        _end_if_interrupted()
        if process.returncode:
            raise CommandError(purpose, process.returncode, "".join(lines))
        return "".join(lines)


def interrupt_others() -> None:
    """Stop every command of a ``Log``, and pass Ctrl-C on to the other threads, at their next one.

    Each gets it once, so that it can still run the commands that clean up after it.
    A program that calls the factory keeps its own subprocesses.
    """
    _TO_INTERRUPT.update(set(threading.enumerate()) - {threading.current_thread()})
    for pid in _RUNNING.copy():
        _stop(pid)


def _end_if_interrupted() -> None:
    if threading.current_thread() in _TO_INTERRUPT:
        _TO_INTERRUPT.remove(threading.current_thread())
        raise KeyboardInterrupt


class Terminated(KeyboardInterrupt):
    """Raised for SIGTERM, once the other threads have been interrupted."""


def _stop(pid: int) -> None:
    """A signal to a program does not reach its children, such as ninja and its compilers."""
    with contextlib.suppress(psutil.Error):
        program = psutil.Process(pid)
        for member in [program, *program.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                member.terminate()


def first_error(output: str) -> str:
    """Return the first error of a compiler, linker or installer, or else the output's end."""
    lines = output.strip().splitlines()
    linker = r"undefined reference|\bld: (?!warning).*[^:]$"
    pattern = rf": (fatal )?error\b|^ERROR: |^nvcc fatal|{linker}"
    start = next((i for i, line in enumerate(lines) if re.search(pattern, line)), None)
    if start is None:
        return "\n".join(f"  {line[:400]}" for line in lines[-8:])
    shown = lines[start : start + 1]
    for line in lines[start + 1 : start + 3]:
        if not line.startswith((" ", "ERROR: ")):  # Keep the quoted source line and its caret.
            break
        shown.append(line)
    return "\n".join(f"  {line[:400]}" for line in shown)


def bare_environment(home: Path, *path: str | Path) -> dict[str, str]:
    """Return variables in which nothing of the user's is left: no CC, CFLAGS or CUDA_HOME."""
    return {
        "HOME": str(home),
        "LC_ALL": "C.UTF-8",
        "PATH": os.pathsep.join(map(str, path)),
        "PYTHONNOUSERSITE": "1",
        "TMPDIR": str(home),
    }
