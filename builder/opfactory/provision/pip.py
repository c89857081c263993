"""Downloads with the factory's pip, through the user's index settings."""

from __future__ import annotations

import os
import re
import sys
import time
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from importlib.metadata import distribution
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from ..cache import file_sha256
from ..cache.lockfile import Pin
from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import FactoryError, NoNetworkError
from ..job import Job
from ..system.process import Command, CommandError
from . import pinned

# These would make DeepSpeed's setup.py compile, or pip work for another Python.
_WITHHELD = ("DS_", "PYTHONPATH", "PYTHONHOME", "PIP_PYTHON")
_FIXED = {
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    # The user's constraints are for the user's environment. A vendor's image pins its torch so.
    "PIP_CONSTRAINT": os.devnull,
    "PIP_BUILD_CONSTRAINT": " ",  # An empty list. pip refuses any file with --no-build-isolation.
    "PIP_NO_INPUT": "1",
    "PIP_PROGRESS_BAR": "off",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PYTHONNOUSERSITE": "1",
}
_TRIES, _PAUSE_SECONDS = 3, 2
_DAMAGED = r"is invalid\b|BadZipFile|IncompleteRead|incomplete.download|ReadError|EOFError|zlib"
_REFUSED = (
    r"\b(?P<status>40[13]|429|5\d\d) (Client|Server) Error"
    r"|too many (?P<repeated>\d+) error responses"
)
_UNREACHABLE = r"Could not fetch URL (\S+): (connection error|timed out)"


class IndexRefusedError(FactoryError):
    pass


def run(
    job: Job,
    purpose: str,
    arguments: Command,
    *,
    python: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    users = {key: value for key, value in os.environ.items() if not key.startswith(_WITHHELD)}
    interpreter: Command = ["--python", python] if python else []
    with job.cache.scratch() as scratch:
        env = {**users, **_FIXED, "TMPDIR": str(scratch), **(variables or {})}
        try:
            return job.log.run(
                purpose, [sys.executable, _pip_main(), *interpreter, *arguments], env=env
            )
        except CommandError as error:
            if python is None or "pip does not support python" not in error.output:
                raise
        # A Python too old for the factory's pip comes with one of its own.
        own = scratch / "env"
        job.log.run("unpacking an older pip", [python, "-I", "-m", "venv", own], env=env)
        return job.log.run(purpose, [own / "bin/python", own / "bin/pip", *arguments], env=env)


def _pip_main() -> Path:
    """Not ``-m pip``, which would import from the user's folder, where relative settings start."""
    return Path(str(distribution("pip").locate_file("pip/__pip-runner__.py")))


def download(
    job: Job,
    folder: Path,
    requirements: Command,
    pins: list[Pin] | None,
    options: Command = ("--only-binary=:all:",),
    *,
    python: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> list[Pin]:
    """Download the pinned files, or without pins the requirements. Return all in the folder."""
    with job.cache.scratch() as scratch:
        if pins is not None:
            lines = (f"{p['name']}==={p['version']} --hash=sha256:{p['sha256']}\n" for p in pins)
            (scratch / "pins.txt").write_text("".join(lines))
            requirements = ["--no-deps", "--require-hashes", "-r", scratch / "pins.txt"]
        log = scratch / "pip.log"  # Only there does pip say why it passed an index over.
        command: Command = ["download", "--log", log, "--dest", folder, *options, *requirements]
        for tries_left in reversed(range(_TRIES)):
            log.write_text("")
            try:
                run(job, "pip download", command, python=python, variables=variables)
                break
            except CommandError as error:
                trouble, may_pass = _diagnose(error, log.read_text(errors="replace"), bool(pins))
                if not (may_pass and tries_left):
                    raise trouble from None
            job.progress("the download failed; trying again")
            time.sleep(_PAUSE_SECONDS * (_TRIES - tries_left))
            command = [*command, "--no-cache-dir"]  # pip may have kept the damaged copy.
    return [pin(path) for path in sorted(folder.iterdir())]


def _diagnose(error: CommandError, log: str, is_pinned: bool) -> tuple[Exception, bool]:
    """Return the error to raise, and whether another try may succeed."""
    changed = re.search(r"(?s)DO NOT MATCH THE HASHES.*?\n +([\w.-]+)", error.output)
    if changed and is_pinned:
        return pinned.MismatchError(changed[1]), True
    if changed or re.search(_DAMAGED, error.output):
        return FactoryError(f"a download is cut short or damaged. Check the index. {error}"), True
    refusal = re.search(_REFUSED, log + error.output)
    # With an index that did answer, the one that did not may have nothing to do with it.
    down = "No matching distribution" in error.output and re.search(_UNREACHABLE, log)
    if down and not (refusal or "Fetched page http" in log):
        text = f"there is no network: pip cannot reach {redact(down[1])}"
        return NoNetworkError(f"{text}. Check the connection, and any proxy."), False
    if refusal is None:
        # With --log, what a package's setup.py prints goes only there.
        raised = re.findall(r"(?m)^\S+ +(\w+Error: .*)", log)
        if raised and "metadata-generation-failed" in error.output:
            cause = redact(raised[0])
            return FactoryError(f"a package's setup.py failed with {cause}\n{error}"), False
        return error, False
    status = refusal["status"] or refusal["repeated"]
    busy = status not in ("401", "403")
    fix = "Try again later." if busy else "Check the credentials in pip's settings."
    # Some indexes answer 403 for a file that they lack, so another may still be tried.
    return IndexRefusedError(f"an index answered {status}. {fix} {error}"), busy


def site(job: Job, name: str, what: str, requirements: Command, python: Path) -> pinned.Download:
    """Return a folder for ``sys.path`` that holds these requirements and theirs."""

    def fill(path: Path, pins: list[Pin] | None) -> list[Pin]:
        with job.cache.scratch() as scratch:
            found = download(job, scratch, requirements, pins, python=python)
            unpack(scratch.iterdir(), path)
        return found

    return pinned.download(job, "packages", name, what, fill)


def unpack(wheels: Iterable[Path], target: Path) -> None:
    """Install wheels into one folder. They may be for another Python or machine."""
    folders = dict.fromkeys(["purelib", "platlib", "data"], str(target))
    folders |= {"scripts": str(target / "bin"), "headers": str(target / "include")}
    destination = SchemeDictionaryDestination(
        folders, "/usr/bin/env python3", "posix", overwrite_existing=True
    )
    for wheel in sorted(wheels):
        try:
            with WheelFile.open(wheel) as source, warnings.catch_warnings():
                # Some wheels hold stray bytecode. It is left out, which concerns nobody.
                warnings.filterwarnings("ignore", "Skip installing .*__pycache__")
                installer.install(source, destination, {})
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
            raise FactoryError(
                f"{wheel.name} is damaged or unsafe ({error}). Check where it came from."
            ) from error


def pin(path: Path) -> Pin:
    parse = parse_wheel_filename if path.suffix == ".whl" else parse_sdist_filename
    name, version = parse(path.name)[:2]
    return {"name": name, "version": str(version), "sha256": file_sha256(path)}
