"""What a blueprint is made of. The stages read these, and never ask for a cell's kind."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from ..cell import Cell, ExactCell
from ..ds_prebuilt_ops.spec.filenames import wheel_name
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..job import Job
from ..provision.environments import PythonEnvironment
from ..provision.materials import MaterialsSpec
from ..recipes import Recipes


@dataclass(frozen=True)
class Question:
    """One run of DeepSpeed's builders, which say how some ops are compiled."""

    accelerator: str
    cell: ExactCell
    """It has just those ops."""
    told_gpus: dict[str, tuple[str, ...]]
    """The architectures that the builders are told of, and those that each stands for."""
    gpu: str = ""
    """The one that the machine is to claim."""


@dataclass(frozen=True)
class Part:
    """The ops of one DeepSpeed, compiled as one project."""

    name: str
    """That DeepSpeed's."""
    cell: ExactCell
    """Those ops, and the stack that the builders run on."""
    target: Target
    inputs: dict[str, Any]
    materials: MaterialsSpec
    questions: tuple[Question, ...]
    binding: Literal["libtorch", "stand-in"]
    """What the ops are compiled against."""
    is_kept: bool = False
    """Whether a later revision will have this very part, so that the cache should keep it."""
    may_lack_ops: bool = False
    """Whether the cell goes on without an op of it that does not compile, or fails its check."""


class EnvironmentSpec(Protocol):
    def install(self, job: Job) -> PythonEnvironment: ...


@dataclass(frozen=True)
class Verification:
    environments: tuple[EnvironmentSpec, ...]
    """The first gets every check."""
    may_link_torch: bool


@dataclass(frozen=True)
class Blueprint:
    cell: Cell
    recipes: Recipes
    """The recipes, with an entry for the cell's torch."""
    target: Target
    """Without what only the downloads tell, such as torch's commit."""
    inputs: dict[str, Any]
    parts: tuple[Part, ...]
    verification: Verification

    @property
    def filename(self) -> str:
        return wheel_name(self.target, self.cell.revision)

    def may_do_without(self, manifest: Manifest, files: Collection[str]) -> bool:
        """Whether there are such files in a wheel, and all are of parts that may lack ops."""
        lenient = {part.name for part in self.parts if part.may_lack_ops}
        ops = [op for op in manifest.ops if any(path in files for path in op.files.values())]
        return bool(ops) and all(op.releases and lenient.issuperset(op.releases) for op in ops)
