"""The data in recipes/: torch's releases, DeepSpeed's ops, toolchains and fixes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator

from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.flavour import Flavour
from ..ds_prebuilt_ops.spec.names import numbers

ACCELERATORS = ("cuda", "cpu")


@cache
def matches(version: str | None, specifier: str) -> bool:
    """Whether a version is in a range. A fork of unknown version is taken to be the newest."""
    return specifier == "*" or SpecifierSet(specifier).contains(version or "9999", prereleases=True)


def _valid_specifier(text: str) -> str:
    matches("1", text)
    return text


def _valid_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(str(error)) from error


_Specifier = Annotated[str, AfterValidator(_valid_specifier)]


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _File(Model):
    format: Literal["1"]


class Flavours(Model):
    pypi: str
    cuda: dict[str, list[str]]


class TorchRelease(Model):
    versions: list[str]
    python: list[str]
    x86_64: Flavours
    aarch64: Flavours

    def flavours(self, arch: str) -> Flavours:
        return self.x86_64 if arch == "x86_64" else self.aarch64


class TorchFile(_File):
    index: str
    releases: list[TorchRelease]


class PythonLimit(Model):
    deepspeed: _Specifier
    python: _Specifier


class DeepSpeedFile(_File):
    releases: list[str]
    python_limits: list[PythonLimit] = []


class GpusFile(_File):
    gpus: dict[str, list[str]]


class OpRecipe(Model):
    flag: str
    cuda: _Specifier | None = None
    cpu: _Specifier | None = None
    portable: Literal["host", "gpu"] | None = None
    cuda_half: _Specifier | None = None

    def has_device_code(self, release: str) -> bool:
        """Whether the CUDA accelerator's version of a portable op has any."""
        return self.portable == "gpu" or bool(self.cuda_half and matches(release, self.cuda_half))

    def accelerators(self, release: str | None) -> list[str]:
        """Name those that offer the op. For an unknown release, those that ever do."""
        ranges = {name: getattr(self, name) for name in ACCELERATORS}
        return [
            name
            for name, span in ranges.items()
            if span and (not release or matches(release, span))
        ]


class OpsFile(_File):
    newest: str = ""
    ops: dict[str, OpRecipe]


class SetsFile(_File):
    sets: dict[str, list[str]]


class Fix(Model):
    ops: list[str] = []
    deepspeed: _Specifier = "*"
    torch: _Specifier = "*"
    cuda: _Specifier | None = None
    arch: list[str] = []
    add_flags: list[str] = []
    add_libraries: list[str] = []
    drop_libraries: list[str] = []
    variables: dict[str, str] = {}
    drop_flags: list[Annotated[str, AfterValidator(_valid_pattern)]] = []
    needs: list[str] = []
    packages: list[str] = []
    wheels: list[str] = []
    gpu_arch: list[str] = []
    gpu_generations: list[str] = []
    gpu_companions: dict[str, str] = {}
    newest_gpu: str = ""
    instruction_sets: list[str] = []
    gcc: str = ""
    overrule: bool = False
    merge: bool = False
    unavailable: str = ""


class FixesFile(_File):
    fixes: list[Fix]


class OlderStack(Model):
    deepspeed: _Specifier
    python: str
    torch: str


class PortableFile(_File):
    deepspeed: _Specifier
    ops: dict[Literal["cpu", "cuda"], list[str]] = {}
    gpu_ops: list[str] = []
    """These two are read into ops.yaml's ``portable`` keys."""
    cuda: str = "12.8"
    oldest_gpu: str = "7.0"
    cuda_headers: list[str] = []
    python: str
    torch: str
    torch_on: dict[str, str] = {}
    older_stacks: list[OlderStack] = []
    nanobind: str
    verified_on: list[list[str]]
    largest_file_mb: pydantic.PositiveFloat = 100


class Fault(Model):
    factory: _Specifier
    wheels: Literal["exact", "portable"] | None = None
    ops: list[str]
    problem: str


class FaultsFile(_File):
    faults: list[Fault]


class InstructionSet(Model):
    flags: list[str]
    macro: str
    qemu: str | None = None


class Machine(Model):
    subdir: str
    cuda_target: str
    instruction_sets: dict[str, InstructionSet]


class Cuda(Model):
    gcc: str
    nvcc: bool = True
    gpu_arch: list[str]


class Setuptools(Model):
    torch: _Specifier
    requirement: str


class Constraint(Model):
    deepspeed: _Specifier = "*"
    torch: _Specifier = "*"
    requirement: str


class ToolchainFile(_File):
    glibc: str
    base_images: dict[str, str]
    compiler: list[str]
    cuda_toolkit: list[str]
    cuda_headers: list[str]
    ccache: list[str]
    setuptools: list[Setuptools]
    constraints: list[Constraint]
    gcc: str
    cross_gcc: str
    cuda: dict[str, Cuda]
    machines: dict[str, Machine]


@dataclass(frozen=True)
class Recipes:
    torch: TorchFile
    ops: OpsFile
    sets: SetsFile
    fixes: FixesFile
    toolchain: ToolchainFile
    deepspeed: DeepSpeedFile
    gpus: GpusFile
    faults: FaultsFile
    portable: PortableFile
    native: Path
    """The folder of the few C and C++ files that every build uses."""
    newest_release: str
    """The newest DeepSpeed whose ops they describe."""

    @cached_property
    def torch_releases(self) -> dict[str, TorchRelease]:
        return {version: release for release in self.torch.releases for version in release.versions}

    @cached_property
    def pythons(self) -> list[str]:
        return sorted(
            {name for release in self.torch.releases for name in release.python}, key=numbers
        )

    @cached_property
    def gpu_architectures(self) -> list[str]:
        known = {name for cuda in self.toolchain.cuda.values() for name in cuda.gpu_arch}
        return sorted(known, key=numbers)

    @cached_property
    def op_sets(self) -> dict[str, list[str]]:
        return {**self.sets.sets, "all": list(self.ops.ops)}

    def ops_named_by(self, words: Iterable[str]) -> set[str]:
        """Return the ops, with each set's members in its place."""
        return {name for word in words for name in self.op_sets.get(word, [word])}

    def knows_release(self, release: str) -> bool:
        """Whether a DeepSpeed release is no newer than the recipes."""
        return numbers(release) <= numbers(self.newest_release)

    def with_torch(self, version: str, cuda: str, gpu_arch: list[str], is_pypis: bool) -> Recipes:
        """Add a torch release, from what one of its wheels says."""
        toolkits = dict(self.toolchain.cuda)
        older = [
            name
            for name in sorted(toolkits, key=numbers)
            if numbers(name)[:1] == numbers(cuda)[:1] and numbers(name) <= numbers(cuda)
        ]
        if older:  # A new minor version of CUDA accepts the gcc and the GPUs of the one before.
            toolkits[cuda] = toolkits[older[-1]]
        # Any other flavour may exist too, and the wheel's metadata has to rule those out.
        others = dict.fromkeys([*toolkits, cuda] if gpu_arch else toolkits, gpu_arch)
        flavours = Flavours(pypi=cuda if is_pypis else "unknown", cuda=others)
        release = TorchRelease(
            versions=[version], python=self.pythons, x86_64=flavours, aarch64=flavours
        )
        return replace(
            self,
            torch=self.torch.model_copy(update={"releases": [*self.torch.releases, release]}),
            toolchain=self.toolchain.model_copy(update={"cuda": toolkits}),
        )

    def fix(self, op: str, deepspeed: str | None, axes: Mapping[str, str]) -> Fix:
        """Return all the fixes that apply to an op, as one."""
        flavour = Flavour(axes["cuda"])
        found = [
            fix
            for fix in self.fixes.fixes
            if op in (fix.ops or [op])
            and axes["arch"] in (fix.arch or [axes["arch"]])
            and matches(deepspeed, fix.deepspeed)
            and matches(axes["torch"], fix.torch)
            and (fix.cuda is None or (flavour.is_cuda and matches(flavour, fix.cuda)))
        ]
        return Fix(
            drop_flags=[flag for fix in found for flag in fix.drop_flags],
            add_flags=[flag for fix in found for flag in fix.add_flags],
            add_libraries=[name for fix in found for name in fix.add_libraries],
            drop_libraries=[name for fix in found for name in fix.drop_libraries],
            variables={name: text for fix in found for name, text in fix.variables.items()},
            wheels=[name for fix in found for name in fix.wheels],
            gpu_arch=[name for fix in found for name in fix.gpu_arch],
            gpu_generations=[name for fix in found for name in fix.gpu_generations],
            gpu_companions={k: v for fix in found for k, v in fix.gpu_companions.items()},
            newest_gpu=next((fix.newest_gpu for fix in reversed(found) if fix.newest_gpu), ""),
            gcc=next((fix.gcc for fix in reversed(found) if fix.gcc), ""),
            overrule=any(fix.overrule for fix in found),
            needs=[name for fix in found for name in fix.needs],
            packages=[package for fix in found for package in fix.packages],
            instruction_sets=[name for fix in found for name in fix.instruction_sets],
            merge=any(fix.merge for fix in found),
            unavailable="; ".join(fix.unavailable for fix in found if fix.unavailable),
        )

    def faults_of(
        self, target: Target, ops: Collection[str], inputs: Mapping[str, Any]
    ) -> list[str]:
        """Say what is known to be wrong with a wheel that has these ops and inputs."""
        factory = str(inputs.get("factory", "0.1.0"))  # Which wrote no version there.
        return [
            f"{', '.join(affected)}: {fault.problem}"
            for fault in self.faults.faults
            if matches(factory, fault.factory) and fault.wheels in (None, target.kind)
            if (affected := [op for op in fault.ops if op in ops])
        ]
