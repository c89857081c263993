"""Describes a Python environment from its files, without importing torch or DeepSpeed."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import mmap
import os
import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .flavour import CPU, Flavour

INFERENCE_SOURCES = "inference/v2"
"""The one part of DeepSpeed's package with op sources that are not in csrc."""

TRITON_HELPER_SOURCE = "backends/nvidia/driver.c"
"""In Triton's package."""

_END_BYTES = 1 << 16
OP_SOURCE_SUFFIXES = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"}


@dataclass(frozen=True)
class Torch:
    """An installed or described torch."""

    version: str
    """As in ``torch/version.py``, with any local part."""
    cuda: str
    """Its flavour, as text."""
    git_version: str | None = None
    cxx11_abi: bool | None = None
    folder: Path | None = None

    @property
    def flavour(self) -> Flavour:
        return Flavour(self.cuda)

    @property
    def is_release(self) -> bool:
        """Whether it is PyTorch's own wheel, and not conda's, a vendor's or a nightly."""
        version = re.fullmatch(r"\d+\.\d+\.\d+(\+(?:cpu|cu\d+))?", self.version)
        if version is None or self.folder is None:  # Of a described torch, no more is known.
            return version is not None
        has_commit = re.fullmatch("[0-9a-f]{40}", self.git_version or "")
        return bool(version[1] and has_commit and not self.is_source_build)

    @cached_property
    def is_source_build(self) -> bool:
        """Such a torch can have a release's version and commit.

        But it takes OpenMP from the system, and is a plain Linux wheel or lies in its checkout.
        """
        if self.folder is None:
            return False
        site = self.folder.parent
        bundled = _names(self.folder / "lib") + _names(site / "torch.libs")
        if any(name.startswith(("libgomp", "libiomp", "libomp")) for name in bundled):
            return False
        tags = "".join(map(text_of, site.glob("torch-*.dist-info/WHEEL")))
        return "-linux_" in tags or (site / "aten").is_dir()

    @cached_property
    def libraries(self) -> str | None:
        """A hash of the size and both ends of each library, which hold its build ID and symbols.

        Every job on a private torch asks for it, and reading them whole would take seconds.
        """
        if self.folder is None:
            return None
        digest = hashlib.sha256()
        for path in torch_libraries(self.folder):
            with contextlib.suppress(OSError), path.open("rb") as file:
                size = path.stat().st_size
                digest.update(f"{path.name} {size}".encode() + file.read(_END_BYTES))
                file.seek(max(size - _END_BYTES, 0))
                digest.update(file.read())
        return digest.hexdigest()[:12]

    @cached_property
    def fingerprint(self) -> str | None:
        """The hash in the name of a wheel for a private torch. ``libraries`` tells more."""
        if self.folder is None:
            return None
        return _hash_files(self.folder, ["version.py", "lib/libc10.so"])


@dataclass(frozen=True)
class DeepSpeed:
    """An installed or described DeepSpeed."""

    version: str
    folder: Path | None = None

    @cached_property
    def fingerprint(self) -> str | None:
        if self.folder is None:
            return None
        return op_source_fingerprint(self.folder / "ops/csrc", self.folder)

    @cached_property
    def builders(self) -> str | None:
        """A hash of the builders, which choose the ops' flags."""
        return builders_fingerprint(self.folder / "ops/op_builder") if self.folder else None


@dataclass(frozen=True)
class Environment:
    """What decides which wheel fits. The node's CPU, GPU and driver are no part of it."""

    python: str
    """``3.11``; any other kind of interpreter says so, as in ``3.13t`` or ``pypy 3.11``."""
    system: str
    machine: str
    glibc: str | None
    torch: Torch | None
    deepspeed: DeepSpeed | None
    executable: str | None = None


def current() -> Environment:
    """Describe the running interpreter and the torch and DeepSpeed that it would import."""
    return with_packages(package_folder("torch"), package_folder("deepspeed"), sys.executable)


def with_packages(torch: Path | None, deepspeed: Path | None, executable: str) -> Environment:
    """Describe the running interpreter, with the packages in these folders."""
    python = "{}.{}".format(*sys.version_info)
    if sys.implementation.name != "cpython":
        python = f"{sys.implementation.name} {python}"
    elif "t" in getattr(sys, "abiflags", ""):
        python += "t"
    return Environment(
        python=python,
        system=sys.platform,
        machine=platform.machine(),
        glibc=_glibc(),
        torch=read_torch(torch) if torch else None,
        deepspeed=read_deepspeed(deepspeed) if deepspeed else None,
        executable=executable,
    )


def read_torch(folder: Path) -> Torch:
    values = _assigned_strings(folder / "version.py")
    cuda = ".".join(values.get("cuda", CPU).split(".")[:2])
    for key, backend in (("hip", "rocm"), ("xpu", "xpu")):
        if key in values:
            cuda = f"{backend} {values[key]}"
    cmake = text_of(folder / "share/cmake/Torch/TorchConfig.cmake")
    return Torch(
        version=values.get("__version__", "unknown"),
        cuda=cuda,
        git_version=values.get("git_version", "unknown"),
        # Releases that have only the C++11 ABI do not name it.
        cxx11_abi="_GLIBCXX_USE_CXX11_ABI=0" not in cmake,
        folder=folder,
    )


def torch_libraries(folder: Path) -> list[Path]:
    """Return those that ops link against."""
    names = sorted(_names(folder / "lib"))
    return [folder / "lib" / name for name in names if name.startswith(("libtorch", "libc10"))]


def torch_architectures(folder: Path) -> list[str]:
    """Find the text that ``torch.cuda.get_arch_list()`` returns, without importing torch."""
    try:
        with (
            (folder / "lib/libtorch_python.so").open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            lists = re.findall(rb"\0(sm_\d+a?(?: (?:sm|compute)_\d+a?)*)\0", data)
    except (OSError, ValueError):
        return []
    found = re.findall(r"(sm|compute)_(\d+)(\da?)", max(lists, key=len, default=b"").decode())
    return [f"{major}.{minor}{'+PTX' if kind == 'compute' else ''}" for kind, major, minor in found]


def read_deepspeed(folder: Path) -> DeepSpeed:
    version = _assigned_strings(folder / "git_version_info_installed.py").get("version")
    if version is None:
        # A checkout that was never installed. It is no release, whatever its number.
        version = (text_of(folder.parent / "version.txt").strip() or "0") + "+checkout"
    return DeepSpeed(version, folder)


def op_source_fingerprint(csrc: Path, package: Path) -> str:
    """Hash DeepSpeed's C++ and CUDA sources. A checkout and its install give the same hash."""
    parts = []
    for folder in (csrc, package / INFERENCE_SOURCES):
        sources = (path for path in folder.rglob("*") if path.suffix in OP_SOURCE_SUFFIXES)
        parts.append(_hash_files(folder, (path.relative_to(folder).as_posix() for path in sources)))
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def builders_fingerprint(op_builder: Path) -> str:
    paths = op_builder.rglob("*.py")
    return _hash_files(op_builder, (path.relative_to(op_builder).as_posix() for path in paths))


def _hash_files(folder: Path, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in sorted(names):
        with contextlib.suppress(OSError):
            digest.update(name.encode() + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()


def package_folder(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # Something put a module with no spec in sys.modules.
        return None
    # An uninstall can leave an empty folder behind, which imports as a package with no origin.
    return Path(spec.origin).parent if spec and spec.origin else None


def _assigned_strings(module: Path) -> dict[str, str]:
    """Read a generated module's ``name = "text"`` lines. A regular expression would take 0.3 ms."""
    found = {}
    for line in text_of(module).replace('"', "'").splitlines():
        target, _, value = line.partition("=")
        name = target.partition(":")[0].rstrip()
        before, text, *after = (*value.split("'"), "")
        if name.isidentifier() and not before.strip() and text and len(after) > 1:
            found[name] = text
    return found


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    except (AttributeError, OSError, ValueError):
        return None
