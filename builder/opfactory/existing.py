"""What the factory knows of an environment that has torch and DeepSpeed installed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from .ds_prebuilt_ops.spec import environment
from .ds_prebuilt_ops.spec.environment import DeepSpeed, Environment, Torch


@dataclass(frozen=True)
class Existing:
    executable: Path
    python: str
    torch: Torch
    torch_sha256: str
    """Of torch's libraries and headers."""
    has_released_torch: bool
    """Whether its torch is PyTorch's own wheel, unchanged."""
    deepspeed: DeepSpeed
    gpu_arch: list[str]
    """torch's own."""
    paths: list[Path]
    libraries: list[Path]
    """Those that importing torch loads."""
    prefix: Path
    is_writable: bool
    loader_version: str | None
    wheel_folders: list[Path]
    """The package folder of each binary wheel that is installed."""
    site: Path
    """Where pip installs."""

    @property
    def loader_site(self) -> Path:
        """The folder that the loader is in, or will be."""
        return next((one for one in self.paths if (one / "ds_prebuilt_ops").is_dir()), self.site)

    @property
    def environment(self) -> Environment:
        machine = environment.with_packages(None, None, str(self.executable))
        return replace(machine, python=self.python, torch=self.torch, deepspeed=self.deepspeed)
