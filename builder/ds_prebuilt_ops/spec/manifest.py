"""A binary wheel's manifest: what went into it and what it holds. See docs/reference/formats.md."""

from __future__ import annotations

import functools
import json
import string
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, TypeVar

from .. import __version__
from ..errors import ManifestError
from .fit import Target
from .names import LOADER, BinaryVersion, numbers

FORMAT = 1
BASELINE = "baseline"
"""The instruction set that every CPU of the wheel's machine type runs."""
STABLE_NANOBIND = "3.12"
"""From this Python on, one of a portable wheel's ``shared`` libraries serves all."""
FORK_MARK = "+fork."
"""In a portable wheel, a fork stands among the releases, with this and a hash after its version."""
EXCERPT = "releases/{}.json"
"""Beside the manifest of a portable wheel of several releases, which takes long to read."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class Op:
    """One version of an op. ``fused_adam`` has two: the CUDA accelerator's and the CPU one's."""

    name: str
    module: str
    """The name under which DeepSpeed would import it."""
    builder: str
    """Its builder's class, named from DeepSpeed's ``op_builder`` package."""
    accelerators: list[str]
    gpu_arch: list[str]
    """What its device code was compiled for; empty for an op with none."""
    files: dict[str, str]
    """Instruction set to path in the wheel."""
    cpu_jobs_only: bool = False
    """Set when it was built without the CUDA code that it needs in a job with a GPU."""
    sources: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that it was compiled from, by its path in DeepSpeed's package."""
    absent: list[str] | None = None
    """The paths there at which the compiler looked for a header, and found none."""
    flags: list[str] = field(default_factory=list)
    """In the portable wheels of opfactory 0.2, some of ``arguments``. Nothing reads it."""
    arguments: list[str] = field(default_factory=list)
    """What its builder asked for, as ``builder_flags.of`` gives it. Early wheels lack it."""
    releases: list[str] = field(default_factory=list)
    """In a portable wheel, the releases of DeepSpeed that have this version of it."""
    libraries: list[str] = field(default_factory=list)
    """In a portable wheel, the bundled libraries that it links. Some hold its device code."""

    @property
    def paths(self) -> list[str]:
        return [*self.files.values(), *self.libraries]


@dataclass(frozen=True)
class TritonHelper:
    """Triton's ``cuda_utils`` module, built from the Triton that came with the cell's torch."""

    version: str
    """Triton's."""
    source_sha256: str
    file: str


@dataclass(frozen=True)
class Manifest:
    """What one binary wheel holds."""

    loader: str
    """The oldest version of the loader that can serve this wheel."""
    cell: Target
    """Its target. The name is that of the stored key."""
    revision: int
    instruction_sets: list[str]
    """From the lowest to the highest."""
    cpu_probe: str
    """The library that tells which of them a CPU can run."""
    gpu_arch: list[str]
    ops: list[Op]
    omitted: dict[str, str]
    """Ops that were asked for through a set but left out, with the reason."""
    hashes: dict[str, str]
    toolchain: list[dict[str, str]]
    source_sha256: str
    inputs: dict[str, Any]
    """What the factory compares to tell whether a published cell is still the same."""
    triton: TritonHelper | None = None
    builders_fingerprint: str | None = None
    """Of the ``op_builder`` package that chose the ops' flags."""
    shared: list[str] = field(default_factory=list)
    """In a portable wheel, the libraries that every op uses."""
    releases: dict[str, dict[str, str]] = field(default_factory=dict)
    """In a portable wheel, each release's ``source_sha256`` and ``builders_fingerprint``."""
    failed: dict[str, dict[str, str]] = field(default_factory=dict)
    """By release: each op that was left out as it did not compile or failed its check, and why."""
    unknown: dict[str, list[str]] = field(default_factory=dict)
    """By release: the ops that its builders offer, and that the recipes do not know."""
    supplements: list[str] = field(default_factory=list)
    """The version of each supplement that a portable wheel requires, from number 1 on."""

    @property
    def target(self) -> Target:
        return self.cell

    @property
    def version(self) -> BinaryVersion:
        return version_of(self.target, self.revision)

    @property
    def published_releases(self) -> list[str]:
        """Those of ``releases`` that are no forks, and so can be fetched by name."""
        return [name for name in self.releases if FORK_MARK not in name]

    @property
    def pythons(self) -> list[str]:
        """Those that ``shared`` serves. ``opfactory install`` builds only for the one at hand."""
        tags = (
            name.split(".")[-2] for name in self.shared
        )  # cpython-311-x86_64-linux-gnu, or abi3
        return [STABLE_NANOBIND if tag == "abi3" else f"3.{tag.split('-')[1][1:]}" for tag in tags]

    @property
    def is_verifiable_by_name(self) -> bool:
        """Whether it is for releases alone, and for each Python that its kind of wheel serves."""
        has_fork = len(self.published_releases) < len(self.releases)
        return self.target.is_of_releases and not has_fork and len(self.shared) != 1

    def serves_python(self, python: str) -> bool:
        return not self.shared or min(python, STABLE_NANOBIND, key=numbers) in self.pythons

    @property
    def files(self) -> list[str]:
        """The paths of the libraries that the factory compiled."""
        helper = [self.triton.file] if self.triton else []
        of_ops = (path for op in self.ops for path in op.files.values())
        return [self.cpu_probe, *helper, *self.shared, *of_ops]

    def excerpt(self, release: str) -> Manifest:
        """Return what a job needs of it, if its DeepSpeed is that release, unchanged."""
        ops = [replace(op, releases=[release]) for op in self.ops if release in op.releases]
        others = {path for op in self.ops for path in op.paths}.difference(
            *(op.paths for op in ops)
        )
        hashes = {path: sha256 for path, sha256 in self.hashes.items() if path not in others}
        return replace(self, ops=ops, hashes=hashes, toolchain=[])

    def dumps(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1, sort_keys=True) + "\n"

    @classmethod
    def loads(cls, text: str | bytes) -> Manifest:
        try:
            data = json.loads(text)
            if data["format"] > FORMAT or numbers(data["loader"]) > numbers(__version__):
                raise ManifestError(
                    f"The wheel needs {LOADER} {data['loader']} or newer (manifest format "
                    f"{data['format']}), but this is {__version__}.",
                    f"Upgrade it: pip install --upgrade {LOADER}",
                )
            target = from_fields(Target, data["cell"])
            ops = [from_fields(Op, op) for op in data["ops"]]
            triton = from_fields(TritonHelper, data["triton"]) if data.get("triton") else None
            manifest = from_fields(cls, {**data, "cell": target, "ops": ops, "triton": triton})
            _check(manifest)
            return manifest
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            from .project import repair_command  # Only here, as every job pays for an import.

            raise ManifestError(
                f"The wheel's manifest is damaged ({type(error).__name__}: {error}).",
                f"Install the wheel again: {repair_command()}",
            ) from error


def _check(manifest: Manifest) -> None:
    kinds = {"str": str, "int": int, "bool": bool, "list": list, "dict": dict}
    parts: list[Any] = [manifest, manifest.target, *manifest.ops, *filter(None, [manifest.triton])]
    for part in parts:
        for member in fields(part):
            annotation, value = str(member.type), getattr(part, member.name)
            kind = kinds.get(annotation.partition("[")[0].partition(" ")[0], object)
            if not (isinstance(value, kind) or (value is None and annotation.endswith("None"))):
                raise TypeError(f"{member.name} is not of type {annotation}")
    target = manifest.target
    for word in (
        target.deepspeed,
        target.python,
        target.torch,
        target.cuda,
        target.arch,
        target.glibc,
        *manifest.supplements,
    ):
        if not word or word[0] == "." or word.strip(f"{string.ascii_letters}{string.digits}_."):
            raise ValueError(f"{word!r} is not a version or a name")
    sources = {path for op in manifest.ops for path in (*op.sources, *(op.absent or ()))}
    for path in (*manifest.files, *manifest.hashes, *sources):
        if leaves_its_folder(path):
            raise ValueError(f"{path} is outside the wheel")


def leaves_its_folder(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")


def version_of(target: Target, revision: int) -> BinaryVersion:
    fork = "" if target.deepspeed_is_release else (target.deepspeed_fingerprint or "")[:8]
    build = (target.torch_fingerprint or "")[:8]
    return BinaryVersion(target.deepspeed, target.torch, target.cuda, revision, fork, build)


def from_fields(kind: type[_T], data: dict[str, Any]) -> _T:
    """Make a dataclass from JSON. Unknown keys are ignored, so a format can gain fields."""
    known = _field_names(kind)  # type: ignore[arg-type]
    if not known.issuperset(data):
        data = {key: value for key, value in data.items() if key in known}
    return kind(**data)


@functools.cache
def _field_names(kind: Any) -> frozenset[str]:
    return frozenset(member.name for member in fields(kind))
