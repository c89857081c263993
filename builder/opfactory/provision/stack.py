"""A cell's Python, torch and DeepSpeed, ready to build against and to verify in."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from ..cache import digest
from ..cell import DownloadedTorch, InstalledTorch, TorchOrigin
from ..ds_prebuilt_ops.spec.fit import Target
from ..job import Job
from . import pinned, stock, toolchain, torch
from .deepspeed import Source


@dataclass(frozen=True)
class Stack:
    python: Path
    headers: Path
    """Python's."""
    torch: Path
    """torch's package folder. Its dependencies are beside it."""
    libraries: dict[str, Path]
    """The shared libraries that come with torch, by soname: its own, OpenMP's and CUDA's."""
    source: Source
    paths: list[Path]
    """What ``sys.path`` needs for importing torch, setuptools and DeepSpeed."""
    variables: dict[str, str] = field(default_factory=dict)
    """What importing torch needs."""
    origin: TorchOrigin = field(default_factory=DownloadedTorch)
    identity: str | None = None
    """A hash of the downloads that make up its Python and torch. A user's own has none."""

    @property
    def is_given(self) -> bool:
        """Whether it is an environment of the user's, and not the factory's own download."""
        return isinstance(self.origin, InstalledTorch)

    @property
    def cuda_headers(self) -> list[Path]:
        """The header folders of the CUDA libraries that torch depends on."""
        return sorted(self.torch.parent.glob("nvidia/*/include"))

    def has_headers_of(self, package: str) -> bool:
        """Whether torch brings what a conda-forge package such as libcurand-dev would."""
        name = re.sub(r"^lib|-dev.*", "", package)
        headers = (f"{name}.h", f"{name}_common.h")
        found = any((folder / file).exists() for folder in self.cuda_headers for file in headers)
        return found and any(soname.startswith(f"lib{name}.so") for soname in self.libraries)

    def expose_in(self, site: Path) -> None:
        """Make torch and DeepSpeed importable in the environment that has this site-packages."""
        # addsitedir also runs their own .pth files, which setuptools and an editable install need.
        lines = (f"import site; site.addsitedir({str(path)!a})\n" for path in self.paths)
        (site / "stack.pth").write_text("".join(lines))


def install(job: Job, source: Source, target: Target) -> Stack:
    toolchain.check_buildable(target.cuda, target.arch)
    python = toolchain.python(job, target.python, target.arch)
    site = torch.install(job, python, target.torch, target.cuda, target.arch)
    return Stack(
        python=python,
        headers=toolchain.python_headers(python),
        torch=site / "torch",
        libraries=libraries_beside(site / "torch"),
        source=source,
        paths=[site, *stock.install(job, source, python, target)],
        identity=digest([pinned.pins_in(python.parents[1]), pinned.pins_in(site)]),
    )


def libraries_beside(torch: Path) -> dict[str, Path]:
    patterns = ("torch/lib/*.so*", "torch.libs/*.so*", "nvidia/*/lib/*.so*")
    return {path.name: path for pattern in patterns for path in sorted(torch.parent.glob(pattern))}
