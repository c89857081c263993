"""Fetches DeepSpeed's source: a release, a checkout or a git revision."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import re
import shutil
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..cache import digest, file_sha256
from ..cache.lockfile import Pin
from ..cell import Checkout, GitRevision, Origin
from ..ds_prebuilt_ops.spec import accelerators
from ..ds_prebuilt_ops.spec.environment import builders_fingerprint, op_source_fingerprint
from ..ds_prebuilt_ops.spec.manifest import FORK_MARK
from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import FactoryError
from ..job import Job
from ..system.process import CommandError
from . import pinned, pip
from .torch import setuptools_requirement

# Filters came in Python 3.10.12 and 3.11.4. Debian 12 has 3.11.2.
if not TYPE_CHECKING and not hasattr(tarfile, "data_filter"):
    from backports import tarfile

_NOT_SOURCE = {".git", "__pycache__", "build", "dist", "docs", "blogs", "tests", ".venv"}


@dataclass(frozen=True)
class Source:
    tree: Path
    """Shared, so never to be written to: setup.py runs in a copy."""
    version: str
    sha256: str
    """Of the sdist for a release; of the tree for a fork."""
    is_release: bool

    @property
    def name(self) -> str:
        """In a portable wheel's manifest. A fork's changes only with its ops."""
        if self.is_release:
            return self.version
        return f"{self.version}{FORK_MARK}{digest([self.fingerprint, self.builders])[:8]}"

    @property
    def fingerprint(self) -> str:
        return op_source_fingerprint(self.tree / "csrc", self.tree / "deepspeed")

    @property
    def builders(self) -> str:
        return builders_fingerprint(self.tree / "op_builder")

    def has_accelerator(self, name: str) -> bool:
        return accelerators.has(self.tree, name)

    def copy_to(self, folder: Path) -> None:
        def skip(parent: str, names: list[str]) -> set[str]:
            return _NOT_SOURCE if Path(parent) == self.tree else {"__pycache__"}

        shutil.copytree(self.tree, folder, symlinks=True, ignore=skip)


def fetch(job: Job, origin: Origin) -> Source:
    if isinstance(origin, Checkout):
        return _fork(origin.path)
    if isinstance(origin, GitRevision):
        return _fork(_clone(job, origin))
    return _release(job, origin.version)


def _release(job: Job, version: str) -> Source:
    def fill(path: Path, pins: list[Pin] | None) -> list[Pin]:
        # pip runs setup.py. With its own isolation, it would download an unpinned setuptools.
        options = ["--no-deps", "--no-binary=deepspeed", "--no-build-isolation"]
        variables = {"PYTHONPATH": str(setuptools(job))}
        with job.cache.scratch() as scratch:
            wanted = [f"deepspeed==={version}"]
            pins = pip.download(job, scratch, wanted, pins, options, variables=variables)
            (sdist,) = scratch.iterdir()
            try:
                with tarfile.open(sdist) as archive:
                    archive.extractall(scratch / "unpacked", filter="data")
            except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise FactoryError(
                    f"{sdist.name} is damaged or unsafe ({error}). Check the index that served it."
                ) from error
            next((scratch / "unpacked").iterdir()).rename(path / "tree")
        return pins

    found = pinned.download(job, "sdists", f"deepspeed-{version}", f"DeepSpeed {version}", fill)
    return Source(found.path / "tree", version, found.pins[0]["sha256"], is_release=True)


def setuptools(job: Job, torch: str | None = None) -> Path:
    """Return a folder with a setuptools that runs DeepSpeed's setup.py, beside that torch."""
    requirement = setuptools_requirement(job.recipes, torch)
    name = f"setuptools-{digest(requirement)[:12]}"
    return pip.site(job, name, "setuptools", [requirement], Path(sys.executable)).path


def _fork(tree: Path) -> Source:
    for name in ("setup.py", "version.txt", "op_builder", "csrc"):
        if not (tree / name).exists():
            raise FactoryError(
                f"{tree} is not a DeepSpeed checkout: it has no {name}. Check the matrix."
            )
    version = (tree / "version.txt").read_text().strip()
    if not re.fullmatch(r"\d+(\.\d+)*", version):
        raise FactoryError(
            f"{tree / 'version.txt'} holds {version!r}. It must be numbers, like 0.20.3."
        )
    installed = tree / "deepspeed/ops/csrc"
    copies = [folder for folder in (tree / "csrc", installed) if folder.is_dir()]
    if len({op_source_fingerprint(folder, tree / "deepspeed") for folder in copies}) > 1:
        raise FactoryError(
            f"{installed} differs from {tree / 'csrc'}, so the ops would not fit this fork once "
            "it is installed. Make it a link to ../../csrc, as it is in DeepSpeed's repository."
        )
    parts = ("accelerator", "csrc", "deepspeed", "op_builder", "requirements", "setup.py")
    return Source(tree, version, tree_sha256(tree, parts), is_release=False)


def tree_sha256(root: Path, parts: Iterable[str]) -> str:
    """Hash the files in some parts of a tree, except those that using it leaves behind."""
    contents = hashlib.sha256()
    for path in sorted(path for part in parts for path in (root / part, *(root / part).rglob("*"))):
        if (
            path.is_file()
            and path.suffix != ".pyc"
            and path.name != "git_version_info_installed.py"
        ):
            contents.update(f"{path.relative_to(root)} {file_sha256(path)}\n".encode())
    return contents.hexdigest()


def _commit(git: Callable[..., str], url: str, rev: str) -> str:
    if rev != "HEAD":  # The mirror has one of its own.
        with contextlib.suppress(CommandError):
            return git("rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}").split()[-1]
    git("fetch", "--quiet", "--", url, rev)  # On no branch, as a pull request's commit.
    return git("rev-parse", "--verify", "FETCH_HEAD^{commit}").split()[-1]


def _clone(job: Job, origin: GitRevision) -> Path:
    with job.cache.locked("git", digest(origin.url)[:12]) as mirror:

        def git(*arguments: str | Path) -> str:
            variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_DIR": str(mirror)}
            return job.log.run(f"fetching {origin}", ["git", *arguments], env=variables)

        for left_by_a_kill in mirror.rglob("*.lock"):
            left_by_a_kill.unlink()
        git("init", "--quiet", "--bare")
        group = f"git/{redact(origin.url)}@{origin.rev}"
        commit = job.lock.groups.get(group, [{}])[0].get("commit", origin.rev)
        # A branch may have moved. Only a full commit that was checked out before needs no fetch.
        if not (re.fullmatch("[0-9a-f]{40}", commit) and job.cache.holds("sources", commit)):
            if job.offline:
                raise pinned.not_cached(str(origin))
            job.progress(f"fetching {origin}")
            references = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
            git("fetch", "--quiet", "--prune", "--", origin.url, *references)
            try:
                commit = _commit(git, origin.url, commit)
            except CommandError as error:
                raise FactoryError(
                    f"{redact(origin.url)} has no branch, tag or commit {commit}. Correct `rev` in "
                    "the matrix, or its group in the lock file."
                ) from error

        pinned.record(job, group, [{"name": "deepspeed", "version": origin.rev, "commit": commit}])

        def fill(path: Path) -> None:
            (path / "tree").mkdir()
            git("--work-tree", path / "tree", "checkout", "--quiet", "--force", commit, "--", ".")

        return job.cache.entry("sources", commit, fill) / "tree"
