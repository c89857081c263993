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
AUTO = -1
"""As a ``revision``: the index decides which."""


@dataclass(frozen=True)
class Release:
    version: str

    def __str__(self) -> str:
        return self.version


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
    """The DeepSpeed of an environment."""

    version: str
    environment: Existing = field(compare=False)

    def __str__(self) -> str:
        return f"{self.version} as installed"


Fork = Checkout | GitRevision | Installed
Origin = Release | Fork


@dataclass(frozen=True)
class Releases:
    """Those of a portable cell, from the oldest, and its forks."""

    versions: tuple[str, ...]
    forks: tuple[Fork, ...] = ()

    def __str__(self) -> str:
        return ",".join(map(str, (*self.versions, *self.forks)))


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
class PlannedCell:
    """What a plan says of a cell."""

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
    sets: tuple[str, ...] = field(default=(), kw_only=True)
    """The sets of ops that the matrix names."""

    @property
    def flavour(self) -> Flavour:
        return Flavour(self.cuda)

    @property
    def axes(self) -> dict[str, str]:
        return {axis: str(getattr(self, axis)) for axis in AXES}

    @property
    def releases(self) -> tuple[str, ...]:
        """Those of DeepSpeed that it is built from. A fork is none."""
        return (self.deepspeed.version,) if isinstance(self.deepspeed, Release) else ()

    @property
    def forks(self) -> tuple[Fork, ...]:
        return (self.deepspeed,) if isinstance(self.deepspeed, Fork) else ()

    @property
    def name(self) -> str:
        """For the files that are about it."""
        fork = f"fork-{hashlib.sha256(str(self.deepspeed).encode()).hexdigest()[:8]}"
        source = self.deepspeed if self.releases else fork
        flavour = self.cuda if self.cuda == PYPI else self.flavour.tag
        return f"deepspeed-{source}-torch-{self.torch}-{flavour}-python-{self.python}-{self.arch}"

    @property
    def torch_build(self) -> str:
        return f"{self.torch}{' from PyPI' if self.cuda == PYPI else f'+{self.flavour.tag}'}"

    def target(self, glibc: str) -> Target:
        """What its wheel is for, as far as that is known before torch and DeepSpeed are read."""
        return Target(str(self.deepspeed), self.python, self.torch, self.cuda, self.arch, glibc)

    def __str__(self) -> str:
        return (
            f"DeepSpeed {self.deepspeed}, torch {self.torch_build}, "
            f"Python {self.python}, {self.arch}"
        )


@dataclass(frozen=True)
class ExactCell(PlannedCell):
    deepspeed: Origin
    takes_unknown_ops: bool = False
    """Set by `all`: the cell also gets what DeepSpeed's builders offer and the recipes lack."""
    torch_origin: TorchOrigin = DownloadedTorch()


@dataclass(frozen=True)
class PortableCell(PlannedCell):
    """Its Python and torch are ``any``, and its ``cuda`` is the toolkit that compiles it."""

    deepspeed: Releases
    verified_in: Existing | None = field(default=None, compare=False)
    """A user's environment, which takes the place of the recipes' own."""
    is_only_there: bool = False
    """Whether the wheel may do without the other Pythons."""

    @property
    def releases(self) -> tuple[str, ...]:
        return self.deepspeed.versions

    @property
    def forks(self) -> tuple[Fork, ...]:
        return self.deepspeed.forks

    @property
    def name(self) -> str:
        return f"portable-{self.arch}"

    def target(self, glibc: str) -> Target:
        return Target(ANY, ANY, ANY, self.cuda, self.arch, glibc)

    def __str__(self) -> str:
        releases = self.releases
        if releases[3:]:
            releases = (f"{releases[0]} and {len(releases) - 1} later",)
        shown = ", ".join(map(str, (*releases, *self.forks)))
        return f"DeepSpeed {shown}, portable, {self.arch}"


Cell = ExactCell | PortableCell


@dataclass(frozen=True)
class Forecast(PlannedCell):
    """Stands in a plan for an exact cell whose torch the recipes lack.

    Its ``cuda`` may be ``pypi``, and its ``gpu_arch`` may hold ``auto``. The cell itself is made
    once torch's wheel has been read.
    """

    deepspeed: Origin
    asked_gpu_arch: tuple[str, ...]
    asked_ops: tuple[str, ...]
    """As the matrix gives them, with sets."""


def host_arch() -> str:
    machine = platform.machine().lower()
    return MACHINE_NAMES.get(machine, machine)
