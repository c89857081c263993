"""Tells which package a path or a URL holds, and whether that can be a release."""

from __future__ import annotations

import re
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import canonicalize_name, parse_wheel_filename

from .found import UnclearError

ARCHIVE = re.compile(r"(?i)\.(whl|zip|tgz|tar(\.(gz|bz2|xz))?)$")


def file_name(location: str) -> str:
    return unquote(urlsplit(location).path).replace("\\", "/").rstrip("/").rpartition("/")[2]


def package_at(location: str) -> str:
    """Take the name from #egg=, or else from the file, the folder or the repository."""
    url = urlsplit(location)
    # A repository's name comes before its revision, or before the path of a forge's download.
    repository = re.split(r"\.git\b|@[^:]*$|(?:/-)?/(?:archive|tarball|zipball)/", url.path)[0]
    if egg := parse_qs(url.fragment).get("egg"):
        name = egg[0]
    elif url.scheme and not url.path.endswith(".whl"):
        name = file_name(repository)
    else:
        name = file_name(location)
    name = canonicalize_name(re.split(r"[\[=]|-v?\d+\.\d", ARCHIVE.sub("", name))[0])
    return "torch" if name == "pytorch" else name


def torch_version(location: str) -> str:
    name = file_name(location)
    if not name.endswith(".whl"):
        raise not_pytorchs("git, a folder or an archive")
    return str(parse_wheel_filename(name)[1])


def not_pytorchs(origin: str) -> UnclearError:
    return UnclearError(
        f"its torch comes from {origin}, so it may not be PyTorch's own release. "
        "Pin a release from an index, or scan the environment where it is installed"
    )


def not_deepspeeds() -> UnclearError:
    return UnclearError(
        "its DeepSpeed is a fork, or a file that may hold one. "
        "Add it to the matrix with `git` or `path`"
    )
