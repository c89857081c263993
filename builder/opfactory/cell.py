"""A cell: one stack to build for, which yields one binary wheel."""

from __future__ import annotations

import hashlib
import platform
from dataclasses import dataclass, field
from pathlib import Path

from .ds_prebuilt_ops.spec.fit import Target
from .ds_prebuilt_ops.spec.flavour import Flavour
from .ds_prebuilt_ops.spec.names import ANY, MACHINE_NAMES
from .ds_prebuilt_ops.spec.urls import redact
from .existing import Existing

AXES = ("deepspeed", "python", "torch", "cuda", "arch")
PYPI = "pypi"
"""As a value of ``cuda``: whichever flavour PyPI has for that torch and machine type."""


@dataclass(frozen=True)
class Release:
    version: str

    def __str__(self) -> str:
        return self.version


@dataclass(frozen=True)
class Releases:
    """Those of a portable cell, from the oldest."""

    versions: tuple[str, ...]

    def __str__(self) -> str:
        return ",".join(self.versions)


@dataclass(frozen=True)
class Checkout:
    path: Path

    def __str__(self) -> str:
        return f"path:{self.path}"


@dataclass(frozen=True)
class GitRevision:
    url: str
    rev: str

    def __str__(self) -> str:
        return f"git:{redact(self.url)}@{self.rev}"


@dataclass(frozen=True)
class Installed:
    """The DeepSpeed of the environment that has the cell's torch."""

    version: str

    def __str__(self) -> str:
        return f"{self.version} as installed"


Origin = Release | Checkout | GitRevision | Installed


@dataclass(frozen=True)
class DownloadedTorch:
    """PyTorch's release of the cell's version and flavour."""


@dataclass(frozen=True)
class InstalledTorch:
    """The torch of an environment."""

    environment: Existing = field(compare=False)
    is_private: bool
    """Whether the wheel fits only this very build of torch."""


TorchOrigin = DownloadedTorch | InstalledTorch


@dataclass(frozen=True)
class Request:
    """``gpu_arch`` and ``ops`` as a matrix gives them, with ``auto`` and sets."""

    gpu_arch: tuple[str, ...]
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Cell:
    deepspeed: Origin | Releases
    python: str
    torch: str
    cuda: str
    arch: str
    gpu_arch: tuple[str, ...]
    ops: tuple[str, ...]
    named_ops: tuple[str, ...]
    """Those of ``ops`` that the matrix names itself. The cell fails without one of them."""
    omitted: tuple[tuple[str, str], ...]
    """Members of a set that are not in ``ops``, with the reason."""
    revision: int
    takes_unknown_ops: bool = False
    """Set by `all`: the cell also gets what DeepSpeed's builders offer and the recipes lack."""
    pending: Request | None = None
    """Set while the recipes lack its torch. Until that wheel is read, ``cuda`` may be ``pypi``,
    and ``gpu_arch`` may hold ``auto``. A blueprint's cell is past that."""
    torch_origin: TorchOrigin = DownloadedTorch()

    @property
    def flavour(self) -> Flavour:
        return Flavour(self.cuda)

    @property
    def is_portable(self) -> bool:
        return self.torch == ANY

    def target(self, glibc: str, deepspeed: str) -> Target:
        """What its wheel is for, as far as that is known before torch and DeepSpeed are read."""
        deepspeed = ANY if self.is_portable else deepspeed
        return Target(deepspeed, self.python, self.torch, self.cuda, self.arch, glibc)

    @property
    def axes(self) -> dict[str, str]:
        return {axis: str(getattr(self, axis)) for axis in AXES}

    @property
    def name(self) -> str:
        """For the files that are about it."""
        if self.is_portable:
            return f"portable-{self.arch}"
        origin = self.deepspeed
        fork = f"fork-{hashlib.sha256(str(origin).encode()).hexdigest()[:8]}"
        source = origin if isinstance(origin, Release) else fork
        flavour = self.cuda if self.cuda == PYPI else self.flavour.tag
        return f"deepspeed-{source}-torch-{self.torch}-{flavour}-python-{self.python}-{self.arch}"

    @property
    def torch_build(self) -> str:
        return f"{self.torch}{' from PyPI' if self.cuda == PYPI else f'+{self.flavour.tag}'}"

    def __str__(self) -> str:
        if isinstance(self.deepspeed, Releases):
            versions = self.deepspeed.versions
            shown = (
                f"{versions[0]} and {len(versions) - 1} later"
                if versions[3:]
                else ", ".join(versions)
            )
            return f"DeepSpeed {shown}, portable, {self.arch}"
        return (
            f"DeepSpeed {self.deepspeed}, torch {self.torch_build}, "
            f"Python {self.python}, {self.arch}"
        )


def host_arch() -> str:
    machine = platform.machine().lower()
    return MACHINE_NAMES.get(machine, machine)
