"""A portable cell has a part for each release, and is verified on other torches too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from .. import matrix
from ..cache import digest
from ..cell import ExactCell, InstalledTorch, PortableCell, Release, host_arch
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.manifest import STABLE_NANOBIND
from ..ds_prebuilt_ops.spec.names import numbers
from ..job import Job
from ..provision import existing, inputs
from ..provision.deepspeed import Source
from ..provision.environments import AsInstalled, CondaSpec
from ..provision.materials import MaterialsSpec, StackSpec
from ..recipes import Recipes, matches
from . import questions
from .values import Blueprint, Part, Question, Verification

_NANOBINDS_PYTHONS: tuple[str, ...] = ("3.10", "3.11", STABLE_NANOBIND)
"""Its own code is compiled for each."""
_NEWEST_TOLD_GPU = "8.0"
"""Every builder can read this one, and gives the same flags for it as for any later GPU."""


def resolve(job: Job, cell: PortableCell) -> Blueprint:
    recipes = job.recipes
    target = cell.target(recipes.toolchain.glibc)
    origins: list[Release | Source] = [*map(Release, cell.releases)]
    origins += (existing.source_of(job, one) for one in cell.forks)
    parts = tuple(filter(None, (_part(recipes, cell, target, one) for one in origins)))
    specs = {spec: None for part in parts for spec in part.inputs["toolchain"]}
    described = {
        "deepspeed": list(cell.releases),
        "forks": [one.name for one in origins if isinstance(one, Source)],
        "ops": list(cell.ops),
        "gpu_arch": list(cell.gpu_arch),
        "toolchain": [*specs, recipes.portable.nanobind],
        "torch_headers": recipes.portable.torch,
        "recipes": digest([part.inputs["recipes"] for part in parts])[:12],
    }
    verified = verification(recipes, target, [part.materials.stack.deepspeed for part in parts])
    if cell.verified_in:
        verified = replace(verified, environments=(AsInstalled(cell.verified_in, parts[-1].name),))
    return Blueprint(cell, recipes, target, described, parts, verified)


def verification(
    recipes: Recipes, target: Target, origins: Sequence[Release | Source]
) -> Verification:
    newest_first = sorted(origins, key=lambda one: numbers(one.version), reverse=True)
    stacks = (_stack(one, verified_on(recipes, target, one.version)) for one in newest_first)
    others = recipes.portable.verified_on if target.arch == host_arch() else []
    return Verification((*stacks, *map(CondaSpec, others)), may_link_torch=False)


def built_on(recipes: Recipes, target: Target) -> Target:
    """Name the stack that DeepSpeed's builders run on. The GPU ops need no CUDA torch either."""
    torch = recipes.portable.torch_on.get(target.arch, recipes.portable.torch)
    return replace(target, python=recipes.portable.python, torch=torch, cuda=CPU)


def verified_on(recipes: Recipes, target: Target, release: str) -> Target:
    """Name a stack with which the release imports."""
    for older in recipes.portable.older_stacks:
        if matches(release, older.deepspeed):
            return replace(target, python=older.python, torch=older.torch, cuda=CPU)
    return built_on(recipes, target)


def _stack(origin: Release | Source, target: Target) -> StackSpec:
    return StackSpec(origin, target, is_for_any_torch=True)


def _part(
    recipes: Recipes, whole: PortableCell, target: Target, origin: Release | Source
) -> Part | None:
    recipe, stack, release = recipes.portable, built_on(recipes, target), origin.version
    fork = origin if isinstance(origin, Source) else None
    there = whole.axes | {"torch": recipe.torch}
    available = [op for op in whole.ops if not recipes.fix(op, release, there).unavailable]
    offered = matrix.portable_ops_of(release, available, recipes, whole.flavour.is_cuda)
    ops = tuple(sorted({name for names in offered.values() for name in names}))
    if not ops:
        return None
    is_new = not (fork or recipes.knows_release(release))
    # A known release's builders must all agree, unless they may find the cell's GPUs too old.
    has_new_gpu = not whole.gpu_arch or numbers(whole.gpu_arch[-1]) >= numbers(_NEWEST_TOLD_GPU)
    expected = ops if has_new_gpu and not fork else whole.named_ops
    named = tuple(op for op in ops if op in expected and not is_new)
    axes = (Release(release), stack.python, stack.torch, whole.cuda, whole.arch)
    # It is the same in every revision, so that a later one can use it again.
    cell = ExactCell(*axes, whole.gpu_arch, ops, named_ops=named, omitted=(), revision=1)
    described = inputs.describe(recipes, cell, release, fork)
    described["recipes"] = digest([described["recipes"], offered, *([fork.name] if fork else [])])
    tools = inputs.toolchain_specs(recipes, cell, release)
    tools["wheels"] = [*tools.get("wheels", []), recipe.nanobind]
    spec, pythons = _stack(origin, stack), _NANOBINDS_PYTHONS
    if own := whole.verified_in:  # The builders can run there, so a user needs no second torch.
        spec = replace(spec, torch_origin=InstalledTorch(own, is_private=False))
        pythons = (own.python,) if whole.is_only_there else pythons
    materials = MaterialsSpec(spec, cell.cuda, tools, recipe.cuda_headers, pythons, recipe.torch)
    asked = tuple(_questions(recipes, cell, release))
    # These shape the part too, though they outdate no published wheel.
    fixes = [recipes.fix(op, release, cell.axes).model_dump() for op in ops]
    described["details"] = digest([is_new, repr(asked), fixes, sorted(recipes.ops.ops)])
    name = fork.name if fork else release
    return Part(name, cell, target, described, materials, asked, "stand-in", True, is_new)


def _questions(recipes: Recipes, cell: ExactCell, release: str) -> Iterator[Question]:
    """Only ops with device code are told of a toolkit. Others would link its libraries for nothing.

    An op with a CUDA half is built without it too, as DeepSpeed does on a node with no GPU.
    """
    for accelerator, ops in matrix.portable_ops_of(release, cell.ops, recipes).items():
        yield Question(accelerator, replace(cell, ops=ops, cuda=CPU), {})
    with_device_code = tuple(
        name
        for name in matrix.portable_ops_of(release, cell.ops, recipes, True).get("cuda", ())
        if recipes.ops.ops[name].has_device_code(release)
    )
    if with_device_code and cell.flavour.is_cuda:
        on_gpu = replace(cell, ops=with_device_code)
        yield from questions.of_ops(recipes, on_gpu, release, ["cuda"], _NEWEST_TOLD_GPU)
