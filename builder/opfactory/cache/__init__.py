"""Where downloads and build results are kept, and the lock file that pins the downloads."""

from .store import MARKER, OBJECTS, SCRATCH, SHARED_FILES, TAG, TAG_TEXT, Cache, digest, file_sha256

__all__ = [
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
