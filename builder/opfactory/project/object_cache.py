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
from ..scripts.compile_object import CCACHE, TURNS
from .layout import Layout
from .lean import HEADERS

REMOTE = "OPFACTORY_REMOTE_CACHE"

_ONLY_HEADERS = ("cuda-profiler-api",)
_MOST_BYTES = 5 * 10**9
_SETTINGS = "ccache.conf"
_STATISTICS = "ccache.log"


@dataclass(frozen=True)
class Keys:
    """What decides an object, beyond the command and the files read, which ccache hashes itself."""

    gcc: str
    cuda: str
    torch: str

    @classmethod
    def of_cell(cls, toolchain: Toolchain, torch: str, native: Path) -> Keys:
        # Packages, since conda writes its folder's path into the compilers' own files.
        packages = [found for found in toolchain.packages if found["name"] not in _ONLY_HEADERS]
        gcc, cuda = (
            digest([found["sha256"] for found in packages if found["role"] == role])
            for role in ("gcc", "cuda")
        )
        # ccache does not notice a new header that hides the one read before. And it forgets all
        # that it knew of a file once that has read 10,000 different headers.
        lean = sorted(map(file_sha256, [*native.glob("lean*/**/*.h"), *HEADERS.rglob("*.h")]))
        return cls(gcc, cuda, digest([torch, lean]))

    def of(self, is_cuda: bool, includes_torch: bool) -> str:
        return digest([self.gcc, is_cuda and self.cuda, includes_torch and self.torch])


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
    program = install(job)
    if program:
        (layout.root / CCACHE).symlink_to(program)
    settings = {
        "cache_dir": job.cache.folder(OBJECTS),
        "temporary_dir": layout.root / "home",
        "stats_log": layout.root / _STATISTICS,
        "depend_mode": "true",  # The preprocessor alone takes seconds on torch's headers.
        "inode_cache": "false",
        # The sources were copied a moment ago, and nothing else writes to the copy.
        # ccache keeps a precompiled header only with the last two.
        "sloppiness": "include_file_ctime,include_file_mtime,pch_defines,time_macros",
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
    path = layout.root / _STATISTICS
    if path.exists() and re.search("remote_storage_(error|timeout)", path.read_text()):
        job.progress(f"warning: the cache in {REMOTE} did not answer, so it was not used")
