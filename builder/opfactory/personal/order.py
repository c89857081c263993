"""The cell that an environment needs, and whether an existing wheel will do for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import matrix
from ..cell import Cell
from ..ds_prebuilt_ops.loading import gpu
from ..ds_prebuilt_ops.spec.environment import Environment
from ..ds_prebuilt_ops.spec.fit import differences, public
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import PERSONAL, numbers
from ..job import Job
from ..provision.existing import Existing
from ..provision.torch import plain_architectures
from ..recipes import Recipes


@dataclass(frozen=True)
class Order:
    cell: Cell
    """What to build if no wheel will do. Its DeepSpeed is taken to be the release."""
    environment: Environment
    gpu_arch: tuple[str, ...]
    """What a wheel must have machine code for. With none, it must be a whole cell's."""
    ops: tuple[str, ...]
    """What even the team's own wheel must have."""

    def suits(self, manifest: Manifest, ops: Sequence[str]) -> bool:
        gpus = [gpu.Gpu("", (numbers(name)[0], numbers(name)[1])) for name in self.gpu_arch]
        return (
            _fits(manifest, self.environment)
            and not self.lacking(manifest, ops)
            and all(gpu.has_machine_code(manifest.gpu_arch, one, self.cell.cuda) for one in gpus)
            and (bool(gpus) or manifest.revision != PERSONAL)
        )

    def lacking(self, manifest: Manifest, ops: Sequence[str]) -> list[str]:
        unavailable = set(manifest.omitted) - set(self.cell.named_ops)
        return sorted(set(ops) - {op.name for op in manifest.ops} - unavailable)


def order_for(
    job: Job, found: Existing, present: Manifest | None, ops: Sequence[str], gpu_arch: Sequence[str]
) -> Order:
    """The ops and GPU architectures of a ``present`` wheel are kept, if it still fits."""
    kept_ops, gpu_arch = [], list(gpu_arch or {device.arch for device in gpu.candidates()})
    if present and _fits(present, found.environment):
        kept_ops, gpu_arch = [op.name for op in present.ops], gpu_arch + present.gpu_arch
    cell = _cell(job, found, [*(ops or ["training"]), *kept_ops], gpu_arch)
    return Order(
        cell,
        found.environment,
        gpu_arch=cell.gpu_arch if gpu_arch else (),
        ops=cell.ops if ops else tuple(kept_ops),
    )


def _fits(manifest: Manifest, environment: Environment) -> bool:
    """Stricter than the loader, which judges each op by its own sources."""
    assert environment.deepspeed
    is_same = manifest.target.deepspeed_fingerprint == environment.deepspeed.fingerprint
    return is_same and not differences(manifest.target, environment)


def recipes_for(job: Job, found: Existing) -> Recipes:
    """Return recipes that know this torch, if it is a release."""
    torch, version = found.torch, public(found.torch.version)
    if not torch.is_release or version in job.recipes.torch_releases:
        return job.recipes
    assert torch.folder
    is_pypis = any(torch.folder.parent.glob(f"torch-{version}.dist-info"))
    return job.recipes.with_torch(version, torch.cuda, plain_architectures(torch.folder), is_pypis)


def _cell(job: Job, found: Existing, ops: Sequence[str], gpu_arch: Sequence[str]) -> Cell:
    """``gpu_arch`` may hold ``auto``, for all of torch's. Any others make a personal wheel."""
    axes = found.axes
    known = job.recipes.torch_releases.get(axes["torch"])
    is_listed = known is not None and axes["cuda"] in known.flavours(axes["arch"]).cuda
    every = ["auto"] if found.torch.is_release and is_listed else found.gpu_arch
    whole = matrix.lone_cell(axes, every, ops, 1, job.recipes)
    wanted = [name for word in gpu_arch for name in (every if word == "auto" else [word])]
    narrow = matrix.lone_cell(axes, wanted, ops, 1, job.recipes) if wanted else whole
    return whole if narrow == whole else replace(narrow, revision=PERSONAL)
