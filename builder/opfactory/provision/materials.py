"""All that one project is compiled with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cache import digest
from ..cell import DownloadedTorch, InstalledTorch, Release, TorchOrigin
from ..ds_prebuilt_ops.spec.fit import Target
from ..job import Job
from . import deepspeed, existing, pinned, stack, toolchain, torch_headers
from .deepspeed import Source
from .stack import Stack
from .toolchain import Toolchain


@dataclass(frozen=True)
class StackSpec:
    deepspeed: Release | Source
    """A fork has been fetched already."""
    target: Target
    torch_origin: TorchOrigin = field(default_factory=DownloadedTorch)
    is_for_any_torch: bool = False
    """Set where no op is linked against this torch."""

    def install(self, job: Job) -> Stack:
        origin = self.deepspeed
        source = origin if isinstance(origin, Source) else deepspeed.fetch(job, origin)
        if isinstance(self.torch_origin, InstalledTorch):
            found = existing.stack(job, self.torch_origin, source)
            return replace(found, libraries={}) if self.is_for_any_torch else found
        if self.is_for_any_torch:
            return stack.install_any_cpu_build(job, source, self.target)
        return stack.install(job, source, self.target)


@dataclass(frozen=True)
class Materials:
    stack: Stack
    toolchain: Toolchain
    python_headers: dict[str, Path]
    """Those of further Pythons, by version."""

    @property
    def identity(self) -> str:
        pythons = [pinned.pins_in(folder.parents[1]) for folder in self.python_headers.values()]
        of_stack = [self.stack.identity, self.stack.source.sha256, list(self.python_headers)]
        return digest([of_stack, self.toolchain.packages, pythons])


@dataclass(frozen=True)
class MaterialsSpec:
    stack: StackSpec
    cuda: str
    toolchain: dict[str, list[str]]
    cuda_headers: Sequence[str]
    """Each of these packages is installed only if torch does not bring its headers."""
    pythons: Sequence[str] = ()
    torch_headers: str = ""
    """The torch whose header-only types are compiled in, whichever the stack has."""

    def install(self, job: Job) -> Materials:
        arch, roles = self.stack.target.arch, dict(self.toolchain)
        toolchain.check_buildable(self.cuda, arch)
        installed = self.stack.install(job)
        if "cuda" in roles:
            lacking = (name for name in self.cuda_headers if not installed.has_headers_of(name))
            roles["cuda"] = [*roles["cuda"], *lacking]
        tools = toolchain.install(job, roles, arch)
        if self.torch_headers:
            tools.prefixes["torch-headers"] = torch_headers.install(job, self.torch_headers)
        # The verify stage takes cuobjdump from a toolkit without a cell's extra headers.
        toolchain.install(job, toolchain.specs(job.recipes, self.cuda, arch), arch)
        headers = {
            version: installed.headers
            if version == installed.python_version
            else toolchain.python_headers(toolchain.python(job, version, arch))
            for version in self.pythons
        }
        return Materials(installed, tools, headers)
