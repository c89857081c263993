"""Turns errors into messages."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ..cache import Cache
from ..ds_prebuilt_ops.errors import PrebuiltOpsError
from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import FactoryError
from ..job import Job
from ..system import resources
from . import display

_T = TypeVar("_T")


def attempt(
    job: Job, what: str, work: Callable[[], _T], passing: type[Exception] | None = None
) -> _T | None:
    """Do one of several independent pieces of work. If it fails, say why and return None."""
    try:
        return work()
    except Exception as error:
        if passing and isinstance(error, passing):
            raise
        report(job, what, error)
        return None


def report(job: Job, what: str, error: Exception) -> tuple[str, Path]:
    """Say why some work failed. Return that message, and the log that is kept of it."""
    log = job.log.path
    with contextlib.suppress(OSError):  # The disk may be full.
        job.log.write(redact("".join(traceback.format_exception(error))))
        log = job.log.keep()
    message = explain(error)
    display.say(f"FAILED: {what}\n{message}\nLog: {log}")
    return message, log


def explain(error: Exception) -> str:
    if "--debug" in sys.argv:
        display.say(redact("".join(traceback.format_exception(error))))
    if resources.is_disk_full(error):
        cache = Cache.location()
        named = getattr(error, "filename", None) or getattr(error.__cause__, "filename", None)
        place = (
            Path(os.fsdecode(named)).absolute() if named else resources.fullest(cache, Path.cwd())
        )
        if place.is_relative_to(cache):
            return (
                f"the disk that holds the cache, {cache}, is full. Free some space, as with "
                "`opfactory cache --prune`, or move OPFACTORY_CACHE. Then run this again."
            )
        return f"the disk that holds {place} is full. Free some space there, and run this again."
    if isinstance(error, FactoryError | PrebuiltOpsError | OSError):
        return redact(str(error))
    return redact(f"unexpected {type(error).__name__}: {error}. --debug shows where.")
