"""Package indexes, and publishing to them."""

from __future__ import annotations

import re
from pathlib import Path

from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import InputError
from ..job import Job
from .interface import ConflictError, Index
from .static import StaticIndex
from .store import FolderStore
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


def open_index(job: Job, location: str, simple_url: str | None = None) -> Index:
    """Open a folder, ``s3://BUCKET/PREFIX``, or the upload URL of an index server."""
    if location.startswith(("http://", "https://")):
        _check_login(location)
        _check_login(simple_url or "")
        return UploadIndex(job, location, simple_url)
    return open_static(location)


def open_static(location: str, to_write: bool = True) -> StaticIndex:
    _check_login(location)
    if location.startswith("s3://"):
        from .s3 import S3Store

        return StaticIndex(S3Store(location))
    if "://" in location:
        raise InputError(
            f"{redact(location)} is neither a folder nor s3://BUCKET/PREFIX. On an index server, "
            "yank or remove a wheel with the server's own tools, then run `opfactory reindex URL`."
        )
    return StaticIndex(
        FolderStore.open(Path(location)) if to_write else FolderStore(Path(location))
    )


def printable(location: str) -> str:
    """Return a location without its credentials. Raises InputError if they cannot be told apart."""
    _check_login(location)
    return redact(location)


def _check_login(location: str) -> None:
    """Refuse, without quoting it, a password that would be read and printed as a host or path."""
    scheme, _, rest = location.partition("://")
    login = rest.rpartition("@")[0]
    if scheme == "s3":
        if login and (":" in login or "/" not in login):
            raise InputError(
                "an S3 URL takes no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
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
