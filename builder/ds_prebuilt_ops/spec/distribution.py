"""Packs this package as the ``ds-prebuilt-ops`` distribution."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from .names import BINARY, LOADER, LOCKED, PORTABLE, PORTABLE_PYTHON
from .wheelfile import dist_info, write_wheel

REQUIRES_PYTHON = ">=3.9"

_PACKAGE = "ds_prebuilt_ops"
_ENTRY_POINTS = f"""\
[console_scripts]
{LOADER} = {_PACKAGE}.cli:main

[pyinstaller40]
hook-dirs = {_PACKAGE}.freezing:hook_dirs
"""


def metadata(
    version: str,
    requirements: Iterable[str] = (),
    name: str = LOADER,
    python: str = REQUIRES_PYTHON,
) -> bytes:
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        "Summary: Prebuilt DeepSpeed ops, so that nothing compiles at run time",
        "License: Apache-2.0",
        f"Requires-Python: {python}",
        *(f"Requires-Dist: {line}" for line in requirements),
    ]
    return "\n".join([*lines, ""]).encode()


def package_files() -> dict[str, bytes]:
    folder = Path(__file__).parents[1]
    paths = [*folder.rglob("*.py"), *folder.rglob("*.dat"), folder / "py.typed", folder / "LICENSE"]
    return {
        f"{_PACKAGE}/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths
    }


def write_loader_wheel(folder: Path, version: str) -> Path:
    return _write_loader(folder, version, metadata(version))


def write_metapackage(folder: Path, version: str) -> Path:
    """The loader again, as a wheel that requires the portable one."""
    return _write_loader(
        folder, version, metadata(version, [PORTABLE], python=f">={PORTABLE_PYTHON}")
    )


def _write_loader(folder: Path, version: str, core_metadata: bytes) -> Path:
    info = dist_info(LOADER, version)
    files = package_files()
    module_bytes = sum(len(data) for name, data in files.items() if name.endswith(".py"))
    files[f"{info}/LICENSE"] = files[f"{_PACKAGE}/LICENSE"]
    files[f"{info}/METADATA"] = core_metadata
    files[f"{info}/entry_points.txt"] = _ENTRY_POINTS.encode()
    files[f"{_PACKAGE}.pth"] = f"import {_PACKAGE}; {_PACKAGE}.hook({module_bytes})\n".encode()
    return write_wheel(folder, LOADER, version, "py3-none-any", files)


def write_locked_wheel(folder: Path, version: str) -> Path:
    """A wheel with no code, through which a solver chooses the binary from a project's pins."""
    # In this order, so that torch and DeepSpeed are settled first and the binary follows them.
    needs = ["torch", "deepspeed", f"{LOADER}=={version}", f"{BINARY}[deepspeed,torch]"]
    files = {f"{dist_info(LOCKED, version)}/METADATA": metadata(version, needs, LOCKED)}
    return write_wheel(folder, LOCKED, version, "py3-none-any", files)
