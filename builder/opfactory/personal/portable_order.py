"""The portable cell that an environment needs, and whether an existing wheel will do for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import matrix
from ..blueprint import resolve
from ..cell import InstalledTorch
from ..ds_prebuilt_ops.loading import gpu, sources
from ..ds_prebuilt_ops.spec.fit import differences, public
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import ANY, PERSONAL
from ..existing import Existing
from ..index import changes
from ..job import Job
from .order import Order, has_code_for


@dataclass(frozen=True)
class PortableOrder(Order):
    job: Job

    def suits(self, manifest: Manifest, ops: Sequence[str]) -> bool:
        here = self.found.environment
        gpu_arch = self.gpu_arch or (self.cell.gpu_arch if manifest.revision == PERSONAL else ())
        return (
            not sources.wheel_differences(manifest, here)
            and not sources.has_other_builders(manifest, here.deepspeed)
            and not self.lacking(manifest, ops)
            and has_code_for(manifest, gpu_arch)
        )

    def lacking(self, manifest: Manifest, ops: Sequence[str]) -> list[str]:
        """It must have each op for each accelerator, from this DeepSpeed's sources."""
        deepspeed = self.found.deepspeed
        served = {
            (accelerator, op.name)
            for op in manifest.ops
            if not sources.changed_file(op, manifest.target, deepspeed)
            for accelerator in op.accelerators
        }
        offered = matrix.portable_ops_of(
            public(deepspeed.version), ops, self.recipes, self.cell.cuda
        )
        wanted = {(accelerator, name) for accelerator, names in offered.items() for name in names}
        return sorted({name for _, name in wanted - served})

    def changes_since(self, manifest: Manifest) -> list[str]:
        if manifest.revision != PERSONAL:  # A team's has other releases too.
            return []
        ops, gpu_arch = tuple(manifest.inputs["ops"]), tuple(manifest.gpu_arch)
        cell = replace(self.cell, cuda=manifest.target.cuda, ops=ops, gpu_arch=gpu_arch)
        now = resolve(self.job, cell).inputs
        return changes.between(manifest.inputs, {**now, "deepspeed": manifest.inputs["deepspeed"]})


def portable_order_for(
    job: Job, found: Existing, present: Manifest | None, ops: Sequence[str], gpu_arch: Sequence[str]
) -> PortableOrder | None:
    """There is none where only an exact wheel will do. What ``present`` was built for is kept."""
    flavour, release = found.torch.flavour, public(found.deepspeed.version)
    gpu_arch = list(gpu_arch or {device.arch for device in gpu.candidates()})
    cell = matrix.lone_portable_cell(release, gpu_arch, ops, flavour.is_cuda, job.recipes)
    if cell is None or not (flavour.is_cpu or flavour.is_cuda):
        return None
    if differences(cell.target(job.recipes.toolchain.glibc, ANY), found.environment):
        return None
    if present and present.revision == PERSONAL:
        recipes, gpu_arch = job.recipes, [*gpu_arch, *present.gpu_arch]
        # Of its ops, those that this release and this torch can use.
        offered = matrix.portable_ops_of(
            release, present.inputs["ops"], recipes, present.target.cuda
        )
        usable = [*offered.get("cpu", ()), *(offered.get("cuda", ()) if flavour.is_cuda else ())]
        wanted = [*(ops or ["training"]), *usable]
        cell = (
            matrix.lone_portable_cell(release, gpu_arch, wanted, flavour.is_cuda, recipes) or cell
        )
    cell = replace(cell, torch_origin=InstalledTorch(found, is_private=False))
    return PortableOrder(cell, found, job.recipes, cell.gpu_arch if gpu_arch else (), cell.ops, job)
