"""The two places where a cell's project can be built."""

from __future__ import annotations

import sys

from ..errors import FactoryError, InputError
from ..job import Job
from .container import ContainerBackend
from .engine import Engine, find_engine
from .host import HostBackend
from .interface import Backend

__all__ = ["Backend", "HostBackend", "choose"]


def choose(job: Job, wanted: str) -> tuple[Backend, str]:
    """Take ``auto``, ``container`` or ``host``. Return the backend, and why it is that one."""
    if wanted == "host":
        return HostBackend(), "host"
    try:
        engine = _engine(job)
        return ContainerBackend.prepare(job, engine), f"container, on {engine.name}"
    except InputError:
        raise
    except FactoryError as error:
        if wanted == "container":
            raise FactoryError(f"{error}\nMend that, or use --backend host.") from error
        # Both backends make the same bytes, so only the isolation is lost.
        return HostBackend(), f"host, since {error}"


def _engine(job: Job) -> Engine:
    if sys.version_info < (3, 11):
        raise FactoryError("cibuildwheel needs the factory to run on Python 3.11 or newer")
    return find_engine(job)
