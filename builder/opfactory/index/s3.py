"""An index's files in an S3 bucket. Conditional writes stand in for a lock."""

from __future__ import annotations

import contextlib
import mimetypes
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from ..errors import FactoryError, InputError

_LOST_THE_RACE = ("PreconditionFailed", "ConditionalRequestConflict")
_UNCHANGED = "304"


class _Object(NamedTuple):
    etag: str | None
    data: bytes | None


_ABSENT = _Object(None, None)


class S3Store:
    def __init__(self, url: str) -> None:
        try:
            import fsspec

            self._files = fsspec.filesystem("s3", use_listings_cache=False)
        except ImportError as error:
            raise InputError(
                "publishing to S3 needs s3fs. Install opfactory with its [s3] extra."
            ) from error
        self._url = url.rstrip("/")
        self._bucket, _, self._prefix = f"{self._url.removeprefix('s3://')}/".partition("/")
        # What was last updated. records.json has megabytes, and is looked at for every page.
        self._seen: dict[str, _Object] = {}

    def read(self, path: str) -> bytes | None:
        return self._get(path).data

    def exists(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in self.names(folder)

    def names(self, folder: str) -> list[str]:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            return sorted(
                path.rpartition("/")[2] for path in self._files.ls(f"{self._url}/{folder}")
            )
        return []

    def modified(self, path: str) -> datetime:
        with self._explained():
            found: datetime = self._call("head_object", path)["LastModified"]
            return found

    def create(self, path: str, data: bytes) -> bool:
        while not self._put(path, data, None, "max-age=86400"):
            # A write that collides with another may be refused though neither succeeds.
            if self._get(path).etag:
                return False
        return True

    def update(self, path: str, change: Callable[[bytes | None], bytes]) -> None:
        # Look again even after a write. A rival who found nothing to change has left the tag as
        # it was, so what we wrote may have been out of date.
        while True:
            etag, old = self._seen[path] = self._get(path)
            new = change(old)
            if new == old:
                break
            # uv would otherwise keep a page for minutes, and so miss a new wheel or a yank.
            self._put(path, new, etag, "no-cache")
        # A bucket that is not a website serves `simple/name/` only from a key of that very name.
        folder = path.removesuffix("index.html")
        if folder != path and folder:
            # By contents: under KMS encryption, equal objects have different tags.
            self.update(folder, lambda _: self.read(path) or new)

    def _get(self, path: str) -> _Object:
        """Read in one request, so that the tag is that of the contents."""
        from fsspec.asyn import sync

        seen = self._seen.get(path, _ABSENT)
        condition = {"IfNoneMatch": seen.etag} if seen.etag else {}
        with self._explained():
            try:
                answer = self._call("get_object", path, **condition)
            except FileNotFoundError:
                return _ABSENT
            except OSError as error:
                if _code(error) == _UNCHANGED:
                    return seen
                raise
            return _Object(answer["ETag"], sync(self._files.loop, answer["Body"].read))

    def _put(self, path: str, data: bytes, etag: str | None, caching: str) -> bool:
        """Write, unless the object is no longer the one with that tag, or no longer absent."""
        kind = "text/html" if path.endswith("/") else mimetypes.guess_type(path)[0]
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        with self._explained():
            try:
                self._call(
                    "put_object",
                    path,
                    Body=data,
                    ContentType=kind or "application/octet-stream",
                    CacheControl=caching,
                    **condition,
                )
            except OSError as error:
                if _code(error) in _LOST_THE_RACE:
                    return False
                raise
        return True

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        return self._files.call_s3(
            method, Bucket=self._bucket, Key=self._prefix + path, **arguments
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # botocore's errors have no common base with s3fs's.
            raise FactoryError(
                f"cannot use {self._url}: {error}. Check that the bucket exists, and your AWS "
                "credentials and AWS_ENDPOINT_URL."
            ) from error


def _code(error: OSError) -> object:
    """Return S3's own code for an error that s3fs has translated."""
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
