"""Runs one check in a child process, so that a crash or a hang is a result like any other.

Forking also spares each check an import of torch, which takes a minute under an emulator.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
from typing import Callable

_TIMEOUT_SECONDS = 300


class CannotRunError(Exception):
    """The op loaded, but this node cannot run it."""


def isolated(check: Callable[[], str], probe: ctypes.CDLL | None = None) -> tuple[str, str]:
    """Return the status that ``check`` returns, or ``loaded`` or ``failed`` with the reason.

    With a wheel's ``probe``, the reason for a crash names the library that it was in.
    """
    (reader, writer), (crash_reader, crash_writer) = os.pipe(), os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.setpgid(0, 0)
            os.dup2(2, 1)  # Ops print, and stdout is for results.
            if probe and hasattr(probe, "ds_prebuilt_ops_report_crashes"):  # Older ones lack it.
                probe.ds_prebuilt_ops_report_crashes(crash_writer)
            os.write(writer, json.dumps(_outcome(check)).encode())
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return _wait(child, reader, crash_reader)
    finally:
        for descriptor in (reader, crash_reader, crash_writer):
            os.close(descriptor)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)


def _outcome(check: Callable[[], str]) -> tuple[str, str]:
    try:
        return check(), ""
    except CannotRunError as reason:
        return "loaded", str(reason)
    except Exception as error:
        return "failed", (str(error) or type(error).__name__)[:2000]


def _wait(child: int, reader: int, crash_reader: int) -> tuple[str, str]:
    # A process that the check started may hold the pipe open after the check has crashed.
    for _ in range(_TIMEOUT_SECONDS * 20):
        ready = select.select([reader], [], [], 0.05)[0]
        answer = os.read(reader, 1 << 16) if ready else b""
        ended, status = os.waitpid(child, 0 if ready else os.WNOHANG)
        if not ended:
            continue
        if not ready and select.select([reader], [], [], 0)[0]:
            answer = os.read(reader, 1 << 16)
        if answer:
            outcome, detail = json.loads(answer)
            return outcome, detail
        return "failed", _crash(os.waitstatus_to_exitcode(status), crash_reader)
    return "failed", f"no answer within {_TIMEOUT_SECONDS} s"


def _crash(code: int, reader: int) -> str:
    text = f"crashed: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}"
    if select.select([reader], [], [], 0)[0]:
        text += f", in {os.path.basename(os.fsdecode(os.read(reader, 1 << 16)))}"
    return text
