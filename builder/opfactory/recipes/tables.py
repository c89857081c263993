"""The data in recipes/: torch's releases, DeepSpeed's ops, toolchains and fixes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator

from ..ds_prebuilt_ops.spec.flavour import Flavour
from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import InputError, suggest
from . import yamlfile

_BUILT_IN = Path(__file__).parents[1] / "recipe_files"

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


class _Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True)


class _File(_Model):
    format: Literal["1"]


class Flavours(_Model):
    pypi: str
    cuda: dict[str, list[str]]


class TorchRelease(_Model):
    versions: list[str]
    python: list[str]
    x86_64: Flavours
    aarch64: Flavours

    def flavours(self, arch: str) -> Flavours:
        return self.x86_64 if arch == "x86_64" else self.aarch64


class TorchFile(_File):
    index: str
    releases: list[TorchRelease]


class PythonLimit(_Model):
    deepspeed: _Specifier
    python: _Specifier


class DeepSpeedFile(_File):
    releases: list[str]
    python_limits: list[PythonLimit] = []


class GpusFile(_File):
    gpus: dict[str, list[str]]


class OpRecipe(_Model):
    flag: str
    cuda: _Specifier | None = None
    cpu: _Specifier | None = None


class OpsFile(_File):
    newest: str
    ops: dict[str, OpRecipe]


class SetsFile(_File):
    sets: dict[str, list[str]]


class Fix(_Model):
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
    newest_gpu: str = ""
    instruction_sets: list[str] = []
    gcc: str = ""
    overrule: bool = False
    merge: bool = False
    unavailable: str = ""


class FixesFile(_File):
    fixes: list[Fix]


class Shortcut(_Model):
    ops: list[str] = []
    deepspeed: _Specifier = "*"
    torch: _Specifier = "*"
    lean: bool = False
    share: bool = False
    merge: bool = False


class ShortcutsFile(_File):
    shortcuts: list[Shortcut]


class PortableFile(_File):
    deepspeed: _Specifier
    ops: dict[Literal["cpu", "cuda"], list[str]]
    gpu_ops: list[str] = []
    cuda: str = "12.8"
    oldest_gpu: str = "7.0"
    cuda_headers: list[str] = []
    python: str
    torch: str
    nanobind: str
    verified_on: list[list[str]]


class Fault(_Model):
    factory: _Specifier
    ops: list[str]
    problem: str


class FaultsFile(_File):
    faults: list[Fault]


class InstructionSet(_Model):
    flags: list[str]
    macro: str
    qemu: str | None = None


class Machine(_Model):
    subdir: str
    cuda_target: str
    instruction_sets: dict[str, InstructionSet]


class Cuda(_Model):
    gcc: str
    nvcc: bool = True
    gpu_arch: list[str]


class Setuptools(_Model):
    torch: _Specifier
    requirement: str


class Constraint(_Model):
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
    native: Path
    """The folder of the few C and C++ files that every build uses."""
    deepspeed: DeepSpeedFile = field(default_factory=lambda: _load("deepspeed", DeepSpeedFile))
    gpus: GpusFile = field(default_factory=lambda: _load("gpus", GpusFile))
    shortcuts: ShortcutsFile = field(default_factory=lambda: _load("shortcuts", ShortcutsFile))
    faults: FaultsFile = field(default_factory=lambda: _load("faults", FaultsFile))
    portable: PortableFile = field(default_factory=lambda: _load("portable", PortableFile))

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

    def describe(self, release: str) -> bool:
        """Whether a DeepSpeed release is no newer than the recipes."""
        return numbers(release) <= numbers(self.ops.newest)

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
            newest_gpu=next((fix.newest_gpu for fix in reversed(found) if fix.newest_gpu), ""),
            gcc=next((fix.gcc for fix in reversed(found) if fix.gcc), ""),
            overrule=any(fix.overrule for fix in found),
            needs=[name for fix in found for name in fix.needs],
            packages=[package for fix in found for package in fix.packages],
            instruction_sets=[name for fix in found for name in fix.instruction_sets],
            merge=any(fix.merge for fix in found),
            unavailable="; ".join(fix.unavailable for fix in found if fix.unavailable),
        )

    def shortcut(self, op: str, release: str, axes: Mapping[str, str]) -> Shortcut:
        """Return all the shortcuts that an op of a DeepSpeed release may take, as one."""
        found = [
            row
            for row in self.shortcuts.shortcuts
            if op in row.ops and matches(release, row.deepspeed)
            if matches(axes["torch"], row.torch)
        ]
        return Shortcut(lean=any(row.lean for row in found), share=any(row.share for row in found))

    def faults_of(self, ops: Collection[str], inputs: Mapping[str, Any]) -> list[str]:
        """Say what is known to be wrong with a wheel that has these ops and inputs."""
        factory = str(inputs.get("factory", "0.1.0"))  # Which wrote no version there.
        return [
            f"{', '.join(affected)}: {fault.problem}"
            for fault in self.faults.faults
            if matches(factory, fault.factory)
            if (affected := [op for op in fault.ops if op in ops])
        ]


def load() -> Recipes:
    """Read the built-in recipes, and what the user has in ``OPFACTORY_RECIPES``."""
    own = os.environ.get("OPFACTORY_RECIPES")
    if own and not Path(own).is_dir():
        raise InputError(f"OPFACTORY_RECIPES is {own}, which is not a folder. Correct or unset it.")
    return Recipes(
        torch=_load("torch", TorchFile),
        ops=_load("ops", OpsFile),
        sets=_load("sets", SetsFile),
        fixes=_load("fixes", FixesFile),
        toolchain=_load("toolchain", ToolchainFile),
        native=_own("native") or _BUILT_IN / "native",
    )


_F = TypeVar("_F", bound=_File)


def _own(name: str) -> Path | None:
    folder = os.environ.get("OPFACTORY_RECIPES")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def _load(name: str, model: type[_F]) -> _F:
    """The user's NAME.yaml replaces the built-in file, and NAME.add.yaml adds to either."""
    root = yamlfile.read(_own(f"{name}.yaml") or _BUILT_IN / f"{name}.yaml")
    whole = _validate(root, model)
    additions = _own(f"{name}.add.yaml")
    return _validate(_merge(root, yamlfile.read(additions)), model) if additions else whole


def _merge(base: Any, added: Any) -> Any:
    """Mappings gain keys, lists gain entries at their end, and other values are replaced."""
    if isinstance(base, yamlfile.Table) and isinstance(added, yamlfile.Table):
        values = {key: _merge(base.values.get(key), node) for key, node in added.values.items()}
        return yamlfile.Table(added.place, base.values | values, base.key_places | added.key_places)
    if isinstance(base, yamlfile.Items) and isinstance(added, yamlfile.Items):
        return yamlfile.Items(added.place, [*base.items, *added.items])
    return added


def _validate(root: yamlfile.Table, model: type[_F]) -> _F:
    root.allow_only(model.model_fields)
    try:
        return model.model_validate(yamlfile.plain(root))
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        where = first["loc"]
        if where == ("format",):
            message = (
                "this opfactory reads recipes with `format: 1`. Set that, or upgrade opfactory."
            )
        elif first["type"] == "extra_forbidden":
            keys = (key for kind in _Model.__subclasses__() for key in kind.model_fields)
            message = f"unknown key {where[-1]!r}. {suggest(str(where[-1]), keys)}"
        else:
            message = f"{'.'.join(map(str, where))}: {first['msg']}."
        raise _locate(root, where).error(message) from error


def _locate(node: yamlfile.Node, path: tuple[int | str, ...]) -> yamlfile.Place:
    for step in path:
        if isinstance(node, yamlfile.Table) and step in node.values:
            node = node.values[str(step)]
        elif isinstance(node, yamlfile.Items) and isinstance(step, int):
            node = node.items[step]
    return node.place
