"""Installs the very files that a resolution chose, and touches nothing else."""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Callable

from .. import __version__
from ..errors import PrebuiltOpsError
from ..loading import installed, releases, startup
from ..loading.choice import Wheels
from ..spec import advice, project
from ..spec.environment import package_folder
from ..spec.filenames import wheel_name
from ..spec.fit import public
from ..spec.names import BINARY_PACKAGE, BUILD_COMMAND, LOADER, PERSONAL, PORTABLE_PACKAGE, numbers
from ..spec.urls import redact
from .installers import Installer, Settings
from .query import Offer, Resolution, read_releases, supplements_of, yank_reason
from .simple import Client, Link

_PACKAGES = (BINARY_PACKAGE, PORTABLE_PACKAGE)


def install(
    resolution: Resolution, installer: Installer, settings: Settings, on_line: Callable[[str], None]
) -> bool:
    """Return whether anything had to change."""
    if resolution.chosen is None:
        raise PrebuiltOpsError(resolution.problem)
    links: dict[str, Link] = {}
    for offer in _missing(resolution):
        links |= {**supplements_of(settings, offer), offer.candidate.pin: offer.link}
    if _needs_loader(resolution, bool(links)):
        if resolution.loader_link is None:
            raise PrebuiltOpsError(
                f"The wheel needs {LOADER} {resolution.loader} or newer, which the index lacks. "
                "Nothing was changed. Ask its owner to publish that."
            )
        links = {resolution.pins[0]: resolution.loader_link, **links}
    if links:
        _run(installer, settings.client, links, on_line)
    removed = [package for package in _PACKAGES if _remove_if_yanked(resolution, package, on_line)]
    _check_outcome(resolution, on_line)
    return bool(links or removed)


def sparing_own_wheel(resolution: Resolution, client: Client) -> Resolution:
    """Keep a portable wheel that was built here, if only it has this release."""
    own, offer, here = (
        _find(PORTABLE_PACKAGE),
        resolution.portable,
        resolution.environment.deepspeed,
    )
    if not (own and offer and here) or own.manifest.revision != PERSONAL:
        return resolution
    offered = read_releases(client, offer.link)
    if not offered or public(here.version) in offered or releases.is_other(own.manifest, here):
        return resolution
    problem = (
        f"The index's portable wheel was not built for DeepSpeed {here.version}, and the installed "
        f"one was. Nothing was changed. To repair it or add to it, run: {BUILD_COMMAND}"
    )
    return replace(resolution, chosen=resolution.exact, portable=None, problem=problem)


def _needs_loader(resolution: Resolution, changes_binary: bool) -> bool:
    if not startup.is_in_site_packages():  # pip would replace that folder's whole bin/.
        return False
    offered, running = numbers(resolution.loader), numbers(__version__)
    # A selector's version stands for the wheels of its day, so a freeze with it would not replay.
    is_selector = ".post" in project.loader_version()
    is_due = not startup.has_pth_file() or (is_selector and changes_binary)
    return offered > running or (offered == running and bool(resolution.loader_link) and is_due)


def _remove_if_yanked(resolution: Resolution, package: str, on_line: Callable[[str], None]) -> bool:
    """Jobs would go on taking its ops, beside the other kind of wheel."""
    is_chosen = any(offer.candidate.target.package == package for offer in resolution.wheels)
    wheel = None if is_chosen else _find(package)
    name = wheel and wheel_name(wheel.manifest.target, wheel.manifest.revision)
    offer = next((one for one in resolution.withdrawn if one.link.filename == name), None)
    if not (wheel and offer):
        return False
    # Those are all its files, whichever installer wrote them.
    for pattern in (package, f"{package}.libs", f"{package}-*.dist-info"):
        for folder in wheel.root.glob(pattern):
            shutil.rmtree(folder)
    on_line(f"Removed {offer.candidate.pin}, which the index has yanked: {yank_reason(offer.link)}")
    return True


def _check_outcome(resolution: Resolution, on_line: Callable[[str], None]) -> None:
    importlib.invalidate_caches()
    if startup.is_in_site_packages() and not startup.has_pth_file():
        raise PrebuiltOpsError(
            f"The loader's start-up file is gone from {project.SITE}, and no index offers this "
            f"loader. Install it again: pip install --force-reinstall --no-deps {LOADER}"
        )
    if numbers(resolution.loader) > numbers(__version__) and startup.is_in_site_packages():
        return  # This loader may be too old to read what it has installed.
    for offer in _missing(resolution):
        folder = package_folder(offer.candidate.target.package)
        raise PrebuiltOpsError(
            f"The wheel was installed, but Python finds {folder or 'no wheel'} in its place. "
            "Remove that folder, or take its parent off PYTHONPATH."
        )
    here = resolution.environment
    wheels = Wheels.installed_in(here)
    if resolution.exact is None and not wheels.served_ops():
        raise PrebuiltOpsError(
            "No exact wheel fits, and the portable wheel has no op for this DeepSpeed's "
            f"sources.\n{advice.for_no_wheel(here)}"
        )
    if resolution.exact is None and here.deepspeed:
        served = {op.name for one in wheels.fitting for op in wheels.versions_in(one)}
        lacking = {op.name for op in wheels.ops()} - served
        is_other = any(releases.is_other(one.manifest, here.deepspeed) for one in wheels.fitting)
        if is_other and lacking:
            on_line(
                f"warning: the index has no {', '.join(sorted(lacking))} for this DeepSpeed yet. "
                f"{advice.for_no_wheel(here)}"
            )


def _run(
    installer: Installer, client: Client, links: dict[str, Link], on_line: Callable[[str], None]
) -> None:
    """The installer sees only a folder of checked downloads, and so no other index's files."""
    target = [] if startup.is_in_site_packages() else ["--upgrade", "--target", str(project.SITE)]
    packages = (link.filename.partition("-")[0] for link in links.values())
    earlier = {package: _records(package) for package in packages}
    with tempfile.TemporaryDirectory() as folder:
        for link in links.values():
            on_line(f"Downloading {link.filename}")
            Path(folder, link.filename).write_bytes(client.download(link))
        with subprocess.Popen(
            [*installer.command(), *target, *links],
            env={**os.environ, **installer.variables_for_only(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                on_line(redact(line.rstrip()))
    if process.returncode:
        raise PrebuiltOpsError(
            f"{installer.name} could not install {[*links][-1]}. Its message is above."
        )
    for package, records in earlier.items():
        if _records(package) > records:
            for stale in records:  # With --target, pip leaves the record of what it has replaced.
                shutil.rmtree(stale)


def _records(package: str) -> set[Path]:
    return set(project.SITE.glob(f"{package}-*.dist-info"))


def _missing(resolution: Resolution) -> list[Offer]:
    return [offer for offer in resolution.wheels if not _is_in_place(offer)]


def _is_in_place(offer: Offer) -> bool:
    wheel = _find(offer.candidate.target.package)
    # As text, since a portable wheel's file name does not tell the toolkit that compiled it.
    version = str(offer.candidate.version)
    return bool(wheel and str(wheel.manifest.version) == version and not wheel.damaged_files())


def _find(package: str) -> installed.InstalledWheel | None:
    try:
        return installed.find_in(package)
    except PrebuiltOpsError:
        return None
