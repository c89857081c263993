"""Keeps DeepSpeed's table of tuned Triton kernels from harming a job that tunes none.

With Triton installed, ``import deepspeed`` runs ``df`` and creates a folder in the home, and at
exit it locks a file there. That crashes without ``df`` or on a read-only home, and can hang on NFS.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Callable
from unittest import mock

_FOLDER = "TRITON_CACHE_DIR"
_LOCK_SECONDS = 10


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    # df serves only a warning.
    with without_creating_the_folder(), _muted(subprocess, "check_output"):
        yield
    if hasattr(module, "is_nfs_path"):
        vars(module)["is_nfs_path"] = lambda path: False
    save_only_news(module)


def without_creating_the_folder() -> Any:
    """At import the table is only read, for which no folder is needed."""
    return _muted(os, "makedirs")


def _muted(library: ModuleType, name: str) -> Any:
    """Return a context in which a function does nothing, when the table's module calls it."""
    stock: Callable[..., Any] = getattr(library, name)

    def muted(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return "" if caller.endswith(".matmul_ext") else stock(*args, **kwargs)

    return mock.patch.object(library, name, muted)


def save_only_news(module: ModuleType) -> None:
    matmul: Any = getattr(module, "TritonMatmul", None)
    stock = getattr(matmul, "_update_autotune_table", None)
    if stock is None or not hasattr(module, "FileLock"):
        return

    def update(key: str, kernel: Any) -> None:
        try:
            if kernel.cache and set(kernel.cache) - set(
                module.AutotuneCacheManager(key).load() or ()
            ):
                stock(key, kernel)
        except OSError as error:
            logging.getLogger("ds_prebuilt_ops").warning(
                "ds-prebuilt-ops: Triton's tuning was not saved: %s. Set %s to a local folder. "
                "DeepSpeed's launcher passes it to other nodes only from .deepspeed_env.",
                error,
                _FOLDER,
            )

    matmul._update_autotune_table = staticmethod(update)
    vars(module)["FileLock"] = functools.partial(module.FileLock, timeout=_LOCK_SECONDS)
