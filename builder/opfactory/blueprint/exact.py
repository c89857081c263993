"""An exact cell has one part, and is verified on the stack that it is built on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..cell import ExactCell, Installed, InstalledTorch, Release
from ..ds_prebuilt_ops.spec.fit import Target
from ..job import Job
from ..matrix import gpus
from ..provision import deepspeed, existing, inputs
from ..provision.deepspeed import Source
from ..provision.materials import MaterialsSpec, StackSpec
from ..recipes import Recipes
from .values import Blueprint, Part, Question, Verification


def resolve(job: Job, cell: ExactCell) -> Blueprint:
    recipes, origin, private = job.recipes, cell.torch_origin, None
    if isinstance(origin, InstalledTorch) and origin.is_private:
        private = origin.environment.torch
    elif isinstance(origin, InstalledTorch):
        recipes = existing.recipes_for(recipes, origin.environment)
    source = _source(job, cell)
    fork = source if isinstance(source, Source) else None
    target = replace(
        cell.target(recipes.toolchain.glibc),
        deepspeed=source.version,
        torch_fingerprint=private.fingerprint if private else None,
        torch_version=private.version if private else None,
        deepspeed_fingerprint=fork.fingerprint if fork else None,
        deepspeed_builders=fork.builders if fork else None,
        deepspeed_is_release=fork is None,
    )
    described = inputs.describe(recipes, cell, source.version, fork)
    stack = StackSpec(source, target, origin)
    tools = inputs.toolchain_specs(recipes, cell, source.version)
    materials = MaterialsSpec(stack, cell.cuda, tools, recipes.toolchain.cuda_headers)
    questions = tuple(_questions(recipes, cell, source.version))
    part = Part(cell, target, described, materials, questions, "libtorch")
    verified = Verification((stack,), may_link_torch=True)
    return Blueprint(cell, recipes, target, described, (part,), verified)


def verification(target: Target) -> Verification:
    return Verification((StackSpec(Release(target.deepspeed), target),), may_link_torch=True)


def _source(job: Job, cell: ExactCell) -> Release | Source:
    origin = cell.deepspeed
    if isinstance(origin, Installed):
        return existing.own_source(job, origin.environment)
    return origin if isinstance(origin, Release) else deepspeed.fetch(job, origin)


def _questions(recipes: Recipes, cell: ExactCell, version: str) -> Iterator[Question]:
    """Ask once for each accelerator, and apart for each op whose builder looks at the GPU."""
    newest = recipes.fix("", version, cell.axes).newest_gpu
    apart = []
    for name in cell.ops:
        generations = recipes.fix(name, version, cell.axes).gpu_generations
        for first, gpu_arch in gpus.by_generation(cell.gpu_arch, generations).items():
            alone = replace(cell, ops=(name,), gpu_arch=gpu_arch, takes_unknown_ops=False)
            apart.append(Question("cuda", alone, gpus.told_up_to(newest, gpu_arch), first))
    if others := tuple(op for op in cell.ops if all(op not in one.cell.ops for one in apart)):
        told = gpus.told_up_to(newest, cell.gpu_arch)
        for accelerator in cell.flavour.accelerators:
            yield Question(accelerator, replace(cell, ops=others), told)
    yield from apart
