"""Packs this package as the ``ds-prebuilt-ops`` distribution."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import UsageError
from . import requires
from .names import BINARY, LOADER, LOCKED, MACHINES, PORTABLE_PYTHON, PORTABLE_TORCH
from .wheelfile import dist_info, write_wheel

REQUIRES_PYTHON = ">=3.9"
HOMEPAGE = "OPFACTORY_HOMEPAGE"

_PACKAGE = "ds_prebuilt_ops"
_ENTRY_POINTS = f"""\
[console_scripts]
{LOADER} = {_PACKAGE}.cli:main

[pyinstaller40]
hook-dirs = {_PACKAGE}.freezing:hook_dirs
"""
_DESCRIPTION = f"""\
# {LOADER}

DeepSpeed compiles its C++ and CUDA ops when a job first needs them. This package brings them
prebuilt, so a job needs no compiler and no CUDA toolkit. Your scripts, torch and DeepSpeed stay as
they are.

```sh
pip install {LOADER}
{LOADER} doctor
```

After you upgrade DeepSpeed, `pip install -U {LOADER}` brings its ops. In a project, depend on
`{LOADER}[deepspeed]`, which admits only the releases of DeepSpeed that have them.

The ops are for Linux on {" and ".join(MACHINES)}, with Python {PORTABLE_PYTHON} and torch
{PORTABLE_TORCH} or newer. On other systems the package installs with no ops, and DeepSpeed works as
it would without it.

It is built by opfactory, which is not part of the DeepSpeed project.
"""


def links() -> list[str]:
    """Return the ``Project-URL`` lines. Only whoever publishes knows where their repository is."""
    urls = {"DeepSpeed": "https://github.com/deepspeedai/DeepSpeed"}
    if homepage := os.environ.get(HOMEPAGE):
        if not re.fullmatch(r"https?://[\w.:-]+(/[!-~]*)?", homepage, re.ASCII):
            raise UsageError(
                f"{HOMEPAGE} is not a plain URL. Set it to one such as https://example.com/ops, "
                "with no login, or unset it."
            )
        urls = {"Homepage": homepage, **urls}
    return [f"Project-URL: {label}, {url}" for label, url in urls.items()]


def metadata(
    version: str, requirements: Iterable[str] = (), name: str = LOADER, is_static: bool = False
) -> bytes:
    """In an sdist, ``is_static`` lets a solver trust the requirements, and not run the hooks."""
    lines = [
        f"Metadata-Version: {'2.2' if is_static else '2.1'}",
        f"Name: {name}",
        f"Version: {version}",
        "Summary: Prebuilt DeepSpeed ops, so that nothing compiles at run time",
        "License: Apache-2.0",
        *links(),
        f"Requires-Python: {REQUIRES_PYTHON}",
        "Description-Content-Type: text/markdown",
        *([f"Provides-Extra: {requires.EXTRA}"] if name == LOADER else []),
        *(f"Requires-Dist: {line}" for line in requirements),
    ]
    return "\n".join([*lines, "", _DESCRIPTION]).encode()


def package_files() -> dict[str, bytes]:
    folder = Path(__file__).parents[1]
    paths = [*folder.rglob("*.py"), *folder.rglob("*.dat"), folder / "py.typed", folder / "LICENSE"]
    return {
        f"{_PACKAGE}/{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths
    }


def write_loader_wheel(
    folder: Path, version: str, requirements: Iterable[str] = (requires.deepspeed(()),)
) -> Path:
    """By default the plain loader, which has no ops, and so serves no release of DeepSpeed."""
    info = dist_info(LOADER, version)
    files = package_files()
    module_bytes = sum(len(data) for name, data in files.items() if name.endswith(".py"))
    files[f"{info}/LICENSE"] = files[f"{_PACKAGE}/LICENSE"]
    files[f"{info}/METADATA"] = metadata(version, requirements)
    files[f"{info}/entry_points.txt"] = _ENTRY_POINTS.encode()
    files[f"{_PACKAGE}.pth"] = f"import {_PACKAGE}; {_PACKAGE}.hook({module_bytes})\n".encode()
    return write_wheel(folder, LOADER, version, "py3-none-any", files)


def write_locked_wheel(folder: Path, version: str) -> Path:
    """A wheel with no code, through which a solver chooses the binary from a project's pins."""
    # In this order, so that torch and DeepSpeed are settled first and the binary follows them.
    needs = ["torch", "deepspeed", f"{LOADER}=={version}", f"{BINARY}[deepspeed,torch]"]
    files = {f"{dist_info(LOCKED, version)}/METADATA": metadata(version, needs, LOCKED)}
    return write_wheel(folder, LOCKED, version, "py3-none-any", files)
