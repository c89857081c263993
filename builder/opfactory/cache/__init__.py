"""Where downloads and build results are kept, and the lock file that pins the downloads."""

from .store import (
    LIMIT,
    MARKER,
    OBJECTS,
    SCRATCH,
    SHARED_FILES,
    TAG,
    TAG_TEXT,
    Cache,
    digest,
    file_sha256,
)

__all__ = [
    "LIMIT",
    "MARKER",
    "OBJECTS",
    "SCRATCH",
    "SHARED_FILES",
    "TAG",
    "TAG_TEXT",
    "Cache",
    "digest",
    "file_sha256",
]
