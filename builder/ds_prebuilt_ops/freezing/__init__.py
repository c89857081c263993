"""What PyInstaller must pack, so that a frozen program gets its ops from the wheels too."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..loading import installed
from ..spec.environment import INFERENCE_SOURCES, OP_SOURCE_SUFFIXES, package_folder
from ..spec.names import BINARY_PACKAGE, PORTABLE_PACKAGE

_DESCRIBE = {
    "deepspeed": ["git_version_info_installed.py"],
    "torch": ["version.py", "share/cmake/Torch/TorchConfig.cmake"],
}
"""The files by which the loader tells whether a wheel fits."""


def hook_dirs() -> list[str]:
    """PyInstaller calls this through an entry point."""
    return [str(Path(__file__).with_name("hooks"))]


def modules() -> list[str]:
    """Return the wheels' Python modules. Only compiled code imports some of them."""
    return [
        f"{package}.{path.stem}".removesuffix(".__init__")
        for package in (BINARY_PACKAGE, PORTABLE_PACKAGE)
        if (folder := package_folder(package))
        for path in sorted(folder.glob("*.py"))
    ]


def data_files() -> list[tuple[str, str]]:
    """Return each file that no import leads to, with its folder in the frozen program."""
    return sorted(
        {
            (str(site / name), str(Path(name).parent))
            for site, name in _files()
            if (site / name).is_file()
        }
    )


def _files() -> Iterator[tuple[Path, str]]:
    for package, names in _DESCRIBE.items():
        if folder := package_folder(package):
            yield from ((folder.parent, f"{package}/{name}") for name in names)
    for package in (BINARY_PACKAGE, PORTABLE_PACKAGE):
        if wheel := installed.find_in(package):
            names = [f"{package}/manifest.json", *wheel.manifest.hashes]
            yield from ((wheel.root_of(name), name) for name in names)
    # An op is served only where DeepSpeed has the sources that it was built from.
    if folder := package_folder("deepspeed"):
        for path in (*folder.glob("ops/csrc/**/*"), *folder.glob(f"{INFERENCE_SOURCES}/**/*")):
            if path.suffix in OP_SOURCE_SUFFIXES:
                yield folder.parent, str(path.relative_to(folder.parent))
