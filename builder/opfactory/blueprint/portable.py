"""A portable cell has a part for each release, and is verified on other torches too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import matrix
from ..cache import digest
from ..cell import ExactCell, PortableCell, Release, host_arch
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import numbers
from ..provision import inputs
from ..provision.environments import AsInstalled, CondaSpec
from ..provision.materials import MaterialsSpec, StackSpec
from ..recipes import Recipes
from .values import Blueprint, Part, Question, Verification

_NANOBINDS_PYTHONS = ("3.10", "3.11", "3.12")
"""Its own code is compiled for each. It has a stable ABI only from the last on."""
_TOLD_GPU = "8.0"
"""Every builder can read this one, and gives the same flags for it as for any later GPU."""


def resolve(recipes: Recipes, cell: PortableCell) -> Blueprint:
    target = cell.target(recipes.toolchain.glibc)
    parts = tuple(filter(None, (_part(recipes, cell, target, one) for one in cell.releases)))
    specs = {spec: None for part in parts for spec in part.inputs["toolchain"]}
    described = {
        "deepspeed": list(cell.releases),
        "ops": list(cell.ops),
        "gpu_arch": list(cell.gpu_arch),
        "toolchain": [*specs, recipes.portable.nanobind],
        "torch_headers": recipes.portable.torch,
        "recipes": digest([part.inputs["recipes"] for part in parts])[:12],
    }
    verified = verification(recipes, target, [str(part.cell.deepspeed) for part in parts])
    if cell.verified_in:
        verified = replace(verified, environments=(AsInstalled(cell.verified_in),))
    return Blueprint(cell, recipes, target, described, parts, verified)


def verification(recipes: Recipes, target: Target, releases: Sequence[str]) -> Verification:
    newest_first = sorted(releases, key=numbers, reverse=True)
    stacks = (StackSpec(Release(one), built_on(recipes, target)) for one in newest_first)
    others = recipes.portable.verified_on if target.arch == host_arch() else []
    return Verification((*stacks, *map(CondaSpec, others)), may_link_torch=False)


def built_on(recipes: Recipes, target: Target) -> Target:
    """Name the stack that DeepSpeed's builders run on. The GPU ops need no CUDA torch either."""
    return replace(target, python=recipes.portable.python, torch=recipes.portable.torch, cuda=CPU)


def _part(recipes: Recipes, whole: PortableCell, target: Target, release: str) -> Part | None:
    recipe = recipes.portable
    offered = matrix.portable_ops_of(release, whole.ops, recipes, whole.flavour.is_cuda)
    ops = tuple(sorted({name for names in offered.values() for name in names}))
    if not ops:
        return None
    axes = (Release(release), recipe.python, recipe.torch, whole.cuda, whole.arch)
    # It is the same in every revision, so that a later one can use it again.
    cell = ExactCell(*axes, whole.gpu_arch, ops, named_ops=ops, omitted=(), revision=1)
    described = inputs.describe(recipes, cell, release, None)
    described["recipes"] = digest([described["recipes"], offered])
    tools = inputs.toolchain_specs(recipes, cell, release)
    tools["wheels"] = [*tools.get("wheels", []), recipe.nanobind]
    stack = StackSpec(Release(release), built_on(recipes, target))
    materials = MaterialsSpec(stack, cell.cuda, tools, recipe.cuda_headers, _NANOBINDS_PYTHONS)
    questions = tuple(_questions(recipes, cell, offered.get("cuda", ())))
    advice = (
        f"DeepSpeed {release} is newer than this opfactory, and may use more of torch than a "
        "portable wheel has. Upgrade opfactory, or give that release exact wheels."
    )
    advice = "" if recipes.knows_release(release) else advice
    return Part(cell, target, described, materials, questions, "stand-in", True, advice)


def _questions(recipes: Recipes, cell: ExactCell, for_cuda: Sequence[str]) -> Iterator[Question]:
    """Only the GPU ops are told of a toolkit. The others would link its libraries for nothing."""
    on_the_host = matrix.portable_ops_of(str(cell.deepspeed), cell.ops, recipes)
    for accelerator, ops in on_the_host.items():
        yield Question(accelerator, replace(cell, ops=ops, cuda=CPU), {})
    if ops := tuple(name for name in for_cuda if name not in on_the_host.get("cuda", ())):
        yield Question("cuda", replace(cell, ops=ops), {_TOLD_GPU: cell.gpu_arch})
