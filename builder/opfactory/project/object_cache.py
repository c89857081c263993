"""Sets ccache up for a project, so that each object is compiled once."""

from __future__ import annotations

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..cache import OBJECTS, digest, file_sha256
from ..errors import FactoryError, InputError
from ..job import Job
from ..provision import conda
from ..provision.pinned import TamperedError
from ..provision.toolchain import Toolchain
from ..scripts import compile_object
from ..scripts.compile_object import CCACHE, STATISTICS, TURNS
from .layout import Layout

REMOTE = "OPFACTORY_REMOTE_CACHE"

_ONLY_HEADERS = ("cuda-profiler-api",)
_MOST_BYTES = 5 * 10**9
_SETTINGS = "ccache.conf"


@dataclass(frozen=True)
class Keys:
    """What decides an object, beyond the command and the files read, which ccache hashes itself."""

    gcc: str
    nvcc: str
    torch: str
    """Only tells which compiles may give the same object."""

    @classmethod
    def of_cell(cls, toolchain: Toolchain, torch: str) -> Keys:
        # Packages, since conda writes its folder's path into the compilers' own files.
        packages = [found for found in toolchain.packages if found["name"] not in _ONLY_HEADERS]
        gcc, cuda = (
            digest([found["sha256"] for found in packages if found["role"] == role])
            for role in ("gcc", "cuda")
        )
        # The script decides what ccache compares, so a change to it outdates every object.
        script = file_sha256(Path(compile_object.__file__))
        return cls(digest([gcc, script]), digest([gcc, cuda, script]), torch)


def remote() -> str | None:
    """Return the user's shared storage, as ccache takes it. It may hold secrets: never print it."""
    url = os.environ.get(REMOTE, "").strip()
    if url.startswith("/"):
        url = Path(url).as_uri()
    if url and not re.fullmatch(r"(redis|http)://\S+|file:///\S+", url):
        raise InputError(
            f"{REMOTE} is not an address that ccache takes. Set it to redis://HOST:PORT, "
            "http://HOST/PATH or the full path of a folder."
        )
    return url or None


def install(job: Job) -> Path | None:
    """Return ccache. It does not shape a wheel, so a build can do with the host's, or none."""
    try:
        return conda.install(job, "ccache", job.recipes.toolchain.ccache).path / "bin/ccache"
    except TamperedError:
        raise
    except FactoryError as error:
        job.log.write(f"{error}\n")
        found = shutil.which("ccache")
        outcome = f"using {found}" if found else "every file will be compiled"
        job.progress(f"warning: cannot get ccache from conda-forge; {outcome}")
        return Path(found) if found else None


def configure(job: Job, layout: Layout) -> dict[str, str]:
    """Return the variables for the build."""
    program = None if job.plain else install(job)
    if program:
        (layout.root / CCACHE).symlink_to(program)
    settings = {
        "cache_dir": job.cache.folder(OBJECTS),
        "temporary_dir": layout.root / "home",
        "inode_cache": "false",
        # The sources were copied a moment ago, and nothing else writes to the copy.
        "sloppiness": "include_file_ctime,include_file_mtime",
    }
    if job.cache.limit:
        settings["max_size"] = f"{min(job.cache.limit // 10, _MOST_BYTES) // 1000}k"
    if url := remote():  # In a file that goes with the project, since it may hold a password.
        settings |= {"remote_storage": url, "reshare": "true"}
    lines = (f"{key} = {str(value).replace('$', '$$')}\n" for key, value in settings.items())
    layout.write(_SETTINGS, "".join(lines).encode())
    variables = {"CCACHE_CONFIGPATH": str(layout.root / _SETTINGS)}
    return variables | ({TURNS: str(job.turns)} if job.turns else {})


def warn_of_remote_failures(job: Job, layout: Layout) -> None:
    texts = (path.read_text() for path in layout.root.glob(f"obj/*{STATISTICS}"))
    if any(re.search("remote_storage_(error|timeout)", text) for text in texts):
        job.progress(f"warning: the cache in {REMOTE} did not answer, so it was not used")
