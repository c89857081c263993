"""Installs conda-forge packages into the cache, without root and without conda."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from ..cache import digest, in_use
from ..cache.lockfile import Pin
from ..cache.pruning import CONDA
from ..cell import host_arch
from ..errors import FactoryError, NoNetworkError
from ..job import Job
from . import pinned
from .pinned import Download

_CUDA_BYTES, _OTHER_BYTES = 3 * 10**9, 10**9
"""More than a prefix takes, with its downloads."""


def install(
    job: Job, label: str, specs: Sequence[str], arch: str | None = None, only: Sequence[str] = ()
) -> Download:
    """Return a prefix whose programs and libraries are for ``arch``, or for this machine.

    With ``only``, it has those files and folders of the one package named, and nothing else.
    """
    subdir = job.recipes.toolchain.machines[arch or host_arch()].subdir

    def fill(path: Path, pins: list[Pin] | None) -> list[Pin]:
        job.log.write(f"conda-forge, {subdir}: {', '.join(specs)}\n")
        # ccache is small, and a cell at work may ask for it again: waiting here could deadlock.
        if label != "ccache":
            job.cache.make_room(label, _CUDA_BYTES if label == "cuda" else _OTHER_BYTES)
        try:
            with contextlib.closing(in_use.Use(job.cache.root / CONDA)):
                installed = _fill(job, specs, pins, subdir, path, only)
        except (pinned.MismatchError, FactoryError):
            raise
        except Exception as error:  # rattler's errors have no common base.
            from .conda_forge import hide_secrets

            is_down = "error sending request" in str(error)
            raise (NoNetworkError if is_down else FactoryError)(
                f"cannot install {label} ({', '.join(specs)}) for {subdir} from conda-forge:\n"
                f"  {hide_secrets(str(error))}\nCheck the network, any mirror in ~/.condarc, and "
                "the versions in recipes/."
            ) from None
        # To gcc's built-in specs, conda's add an RPATH into the prefix, and do not quote it.
        for added in path.glob("lib/gcc/*/*/specs"):
            added.unlink()
        return installed

    name = f"{label.lower().replace(' ', '-')}-{subdir}-{digest(specs)[:12]}"
    return pinned.download(job, "toolchains", name, f"{label} from conda-forge", fill)


def check_reachable(job: Job) -> None:
    """Fail now, and not after a build's other downloads, if the compiler cannot be had."""
    compilers = (path.name for path in job.cache.folder("toolchains").glob("gcc-*"))
    if not (job.offline or any(job.cache.holds("toolchains", name) for name in compilers)):
        from .conda_forge import Connection

        asyncio.run(Connection.of_user().check())


def licences(prefix: Download, package: str) -> dict[str, bytes]:
    record = json.loads(next(prefix.path.glob(f"conda-meta/{package}-[0-9]*.json")).read_text())
    # The record's own path is that of the day of the download, and a cache may have moved since.
    name = Path(record["extracted_package_dir"]).name
    folder = prefix.path.resolve().parents[1] / CONDA / "packages" / name / "info/licenses"
    if not folder.parent.is_dir():
        raise FactoryError(
            f"{package}'s licence is missing, as {folder.parents[1]} is gone. "
            f"Remove {prefix.path}, and run this again."
        )
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _fill(
    job: Job,
    specs: Sequence[str],
    pins: list[Pin] | None,
    subdir: str,
    prefix: Path,
    only: Sequence[str],
) -> list[Pin]:
    if not only:
        return asyncio.run(_solve_and_install(job, specs, pins, subdir, prefix, None))
    with job.cache.scratch() as scratch:
        found = asyncio.run(_solve_and_install(job, specs, pins, subdir, scratch / "all", scratch))
        for name in only:
            (prefix / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "all" / name).rename(prefix / name)
    return found


async def _solve_and_install(
    job: Job,
    specs: Sequence[str],
    pins: list[Pin] | None,
    subdir: str,
    prefix: Path,
    alone_in: Path | None,
) -> list[Pin]:
    """``alone_in`` is a folder for the download of one package, without what it depends on."""
    import rattler  # Slow to import, and most runs install nothing.

    from .conda_forge import Connection

    connection = Connection.of_user()
    await connection.check()
    downloads, config, client = job.cache.folder(CONDA), connection.config, connection.client()
    # The oldest system that wheels are for, so that a lock file holds on every build machine.
    system = {"__glibc": job.recipes.toolchain.glibc, "__linux": "4.18", "__unix": "0"}
    records = await rattler.solve(
        [connection.channel],
        [f"{p['name']} =={p['version']} {p.get('build', '*')}" for p in pins or ()] or specs,
        gateway=rattler.Gateway.from_config(config, downloads / "repodata", client),
        platforms=[rattler.Subdir(subdir), "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in system.items()
        ],
    )
    if alone_in:
        records = [one for one in records if one.name.normalized == specs[0].split()[0]]
    found = [
        {
            "name": record.name.normalized,
            "version": str(record.version),
            "build": str(record.build),
            "sha256": (record.sha256 or b"").hex(),
        }
        for record in sorted(records, key=lambda record: record.name.normalized)
    ]
    for package in found:
        if pins and not any(pin.get("sha256") == package["sha256"] for pin in pins):
            raise pinned.MismatchError(package["name"])
    # rattler checks each download against the sha256 in its record.
    await rattler.install(
        records,
        prefix,
        cache_dir=(alone_in or downloads) / "packages",
        config=config,
        client=client,
        platform=rattler.Subdir(subdir),
        execute_link_scripts=False,
        show_progress=False,
    )
    return found
