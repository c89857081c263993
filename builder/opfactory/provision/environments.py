"""A Python that has torch, in which a wheel is verified."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..cache import digest
from ..ds_prebuilt_ops.spec.environment import read_torch
from ..ds_prebuilt_ops.spec.fit import public
from ..existing import Existing
from ..job import Job
from . import conda, pinned
from .deepspeed import Source


@dataclass(frozen=True, kw_only=True)
class PythonEnvironment:
    python: Path
    python_version: str
    torch: Path
    """torch's package folder. Its dependencies are beside it."""
    source: Source | None
    """That of its DeepSpeed, if it has one."""
    release: str | None
    """What a portable wheel's manifest calls that DeepSpeed."""
    paths: list[Path]
    """What ``sys.path`` needs for importing torch and DeepSpeed."""
    libraries: dict[str, Path] = field(default_factory=dict)
    """The shared libraries of torch's that an op may link, by soname."""
    variables: dict[str, str] = field(default_factory=dict)
    """What importing torch needs."""
    identity: str | None = None
    """A hash of the downloads that make up its Python and torch. A user's own has none."""

    def expose_in(self, site: Path) -> None:
        """Make torch and DeepSpeed importable in the environment that has this site-packages."""
        # addsitedir also runs their own .pth files, which setuptools and an editable install need.
        lines = (f"import site; site.addsitedir({str(path)!a})\n" for path in self.paths)
        (site / "stack.pth").write_text("".join(lines))

    def __str__(self) -> str:
        if self.source:
            return f"DeepSpeed {self.release}"
        return f"Python {self.python_version} and torch {read_torch(self.torch).version}"


@dataclass(frozen=True)
class CondaSpec:
    """Packages from conda-forge, among them a torch and no DeepSpeed."""

    packages: list[str]

    def install(self, job: Job) -> PythonEnvironment:
        prefix = conda.install(job, "torch", self.packages).path
        python = prefix / "bin/python"
        version = python.resolve().name.removeprefix("python")
        site = prefix / f"lib/python{version}/site-packages"
        return PythonEnvironment(
            python=python,
            python_version=version,
            torch=site / "torch",
            source=None,
            release=None,
            paths=[site],
            identity=digest(pinned.pins_in(prefix)),
        )


@dataclass(frozen=True)
class AsInstalled:
    """A user's environment, against which nothing is compiled."""

    found: Existing
    release: str | None = None
    """For a DeepSpeed that is no release."""

    def install(self, job: Job) -> PythonEnvironment:
        found, torch, package = self.found, self.found.torch.folder, self.found.deepspeed.folder
        assert torch
        assert package
        return PythonEnvironment(
            python=found.executable,
            python_version=found.python,
            torch=torch,
            source=Source(package, public(found.deepspeed.version), "", is_release=False),
            release=self.release or public(found.deepspeed.version),
            paths=found.paths,
            variables={key: os.environ[key] for key in ("LD_LIBRARY_PATH",) if key in os.environ},
        )
