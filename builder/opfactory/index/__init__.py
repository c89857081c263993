"""Package indexes, and publishing to them."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import InputError
from ..job import Job
from .interface import ConflictError, Index
from .s3 import S3Store
from .static import StaticIndex
from .store import FolderStore, Store
from .upload import UploadIndex

__all__ = [
    "ConflictError",
    "Index",
    "StaticIndex",
    "existing_index",
    "open_index",
    "open_static",
    "printable",
]


class _RemoteStore(NamedTuple):
    open: Callable[[str], Store]
    form: str
    login: str
    """Where its credentials go."""


_STORES = {
    "s3": _RemoteStore(S3Store, "s3://BUCKET/PREFIX", "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
}
"""The places for a static index other than a folder, by their URLs' scheme."""
STORE_FORMS = ", ".join(store.form for store in _STORES.values())


def open_index(job: Job, location: str, simple_url: str | None = None) -> Index:
    """Open a folder, ``s3://BUCKET/PREFIX``, or the upload URL of an index server."""
    if location.startswith(("http://", "https://")):
        _check_login(location)
        _check_login(simple_url or "")
        return UploadIndex(job, location, simple_url)
    return open_static(location)


def open_static(location: str, to_write: bool = True) -> StaticIndex:
    _check_login(location)
    if store := store_of(location):
        return StaticIndex(store.open(location))
    if "://" in location:
        raise InputError(
            f"{redact(location)} is neither a folder nor {STORE_FORMS}. On an index server, "
            "yank or remove a wheel with the server's own tools, then run `opfactory reindex URL`."
        )
    return StaticIndex(
        FolderStore.open(Path(location)) if to_write else FolderStore(Path(location))
    )


def store_of(location: str) -> _RemoteStore | None:
    scheme, found, _ = location.partition("://")
    return _STORES.get(scheme) if found else None


def printable(location: str) -> str:
    """Return a location without its credentials. Raises InputError if they cannot be told apart."""
    _check_login(location)
    return redact(location)


def _check_login(location: str) -> None:
    """Refuse, without quoting it, a password that would be read and printed as a host or path."""
    login = location.partition("://")[2].rpartition("@")[0]
    if store := store_of(location):
        if login and (":" in login or "/" not in login):
            raise InputError(f"{store.form} takes no credentials. Set {store.login}.")
    elif re.search(r"[/?#\[\]\s]", login):
        raise InputError(
            "the index URL is malformed. Percent-encode any password in it, or leave that out "
            "and set TWINE_USERNAME and TWINE_PASSWORD."
        )


def existing_index(index: str) -> str:
    if "://" not in index and not Path(index, "packages").is_dir():
        raise InputError(
            f"{index} is not an index: it has no packages/ folder. Name the right one."
        )
    return index
