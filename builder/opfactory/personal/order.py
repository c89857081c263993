"""The exact cell that an environment needs, and whether an existing wheel will do for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import matrix
from ..cell import Cell, InstalledTorch
from ..ds_prebuilt_ops.loading import gpu, sources
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import PERSONAL, numbers
from ..errors import FactoryError
from ..existing import Existing
from ..index import changes
from ..job import Job
from ..provision import existing, inputs
from ..recipes import Recipes


@dataclass(frozen=True)
class Order:
    cell: Cell
    """What to build if no wheel will do. Its DeepSpeed is taken to be the release."""
    found: Existing
    recipes: Recipes
    gpu_arch: tuple[str, ...]
    """What a wheel must have machine code for. With none, it must be a whole cell's."""
    ops: tuple[str, ...]
    """What even the team's own wheel must have."""

    def suits(self, manifest: Manifest, ops: Sequence[str]) -> bool:
        here = self.found.environment
        return (
            not sources.wheel_differences(manifest, here)
            and self._was_built_against_this_torch(manifest)
            and not sources.refused_ops(manifest, here.deepspeed)
            and not sources.has_other_builders(manifest, here.deepspeed)
            and not self.lacking(manifest, ops)
            and has_code_for(manifest, self.gpu_arch)
            and (bool(self.gpu_arch) or manifest.revision != PERSONAL)
        )

    def _was_built_against_this_torch(self, manifest: Manifest) -> bool:
        """The loader cannot afford to read all of torch's libraries and headers. Here they are."""
        if manifest.target.torch_fingerprint:
            return manifest.inputs.get("torch") in (None, self.found.torch_sha256[:12])
        return self.found.has_released_torch or not self.found.torch.is_release

    def lacking(self, manifest: Manifest, ops: Sequence[str]) -> list[str]:
        unavailable = set(manifest.omitted) - set(self.cell.named_ops)
        return sorted(set(ops) - {op.name for op in manifest.ops} - unavailable)

    def faults(self, manifest: Manifest) -> list[str]:
        return self.recipes.faults_of([op.name for op in manifest.ops], manifest.inputs)

    def changes_since(self, manifest: Manifest) -> list[str]:
        """Say what would be different, if this wheel's ops were built again now."""
        is_private = bool(manifest.target.torch_fingerprint)
        cell = replace(
            self.cell,
            ops=tuple(manifest.inputs.get("ops", ())),
            gpu_arch=tuple(manifest.gpu_arch),
            torch_origin=InstalledTorch(self.found, is_private),
        )
        try:
            now = inputs.describe(self.recipes, cell, manifest.target.deepspeed, None)
        except FactoryError as error:
            return [str(error)]
        return changes.between(manifest.inputs, now)


def has_code_for(manifest: Manifest, gpu_arch: Sequence[str]) -> bool:
    gpus = (gpu.Gpu("", (numbers(name)[0], numbers(name)[1])) for name in gpu_arch)
    return all(gpu.has_machine_code(manifest.gpu_arch, one, manifest.target.cuda) for one in gpus)


def order_for(
    job: Job, found: Existing, present: Manifest | None, ops: Sequence[str], gpu_arch: Sequence[str]
) -> Order:
    """The ops and GPU architectures of a ``present`` wheel are kept, if it is for this stack."""
    existing.check_exact(found, job.recipes, str(found.executable))
    kept_ops, gpu_arch = [], list(gpu_arch or {device.arch for device in gpu.candidates()})
    if present and not sources.wheel_differences(present, found.environment):
        kept_ops, gpu_arch = [op.name for op in present.ops], gpu_arch + present.gpu_arch
    cell = _cell(job, found, [*(ops or ["training"]), *kept_ops], gpu_arch)
    return Order(
        cell,
        found,
        job.recipes,
        gpu_arch=cell.gpu_arch if gpu_arch else (),
        ops=cell.ops if ops else tuple(kept_ops),
    )


def _cell(job: Job, found: Existing, ops: Sequence[str], gpu_arch: Sequence[str]) -> Cell:
    """``gpu_arch`` may hold ``auto``, for all of torch's. Any others make a personal wheel."""
    axes = existing.axes(found)
    known = job.recipes.torch_releases.get(axes["torch"])
    is_listed = known is not None and axes["cuda"] in known.flavours(axes["arch"]).cuda
    every = ["auto"] if found.has_released_torch and is_listed else found.gpu_arch
    whole = matrix.lone_cell(axes, every, ops, 1, job.recipes)
    wanted = [name for word in gpu_arch for name in (every if word == "auto" else [word])]
    narrow = matrix.lone_cell(axes, wanted, ops, 1, job.recipes) if wanted else whole
    return whole if narrow == whole else replace(narrow, revision=PERSONAL)
