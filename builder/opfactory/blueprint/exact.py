"""An exact cell has one part, and is verified on the stack that it is built on."""

from __future__ import annotations

from dataclasses import replace

from ..cell import ExactCell, InstalledTorch, Release
from ..ds_prebuilt_ops.spec.fit import Target
from ..job import Job
from ..provision import existing, inputs
from ..provision.deepspeed import Source
from ..provision.materials import MaterialsSpec, StackSpec
from . import questions
from .values import Blueprint, Part, Verification


def resolve(job: Job, cell: ExactCell) -> Blueprint:
    recipes, origin, private = job.recipes, cell.torch_origin, None
    if isinstance(origin, InstalledTorch) and origin.is_private:
        private = origin.environment.torch
    elif isinstance(origin, InstalledTorch):
        recipes = existing.recipes_for(recipes, origin.environment)
    deepspeed = cell.deepspeed
    source = deepspeed if isinstance(deepspeed, Release) else existing.source_of(job, deepspeed)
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
    newest = recipes.fix("", source.version, cell.axes).newest_gpu
    asked = questions.of_ops(recipes, cell, source.version, cell.flavour.accelerators, newest)
    part = Part(source.version, cell, target, described, materials, tuple(asked), "libtorch")
    verified = Verification((stack,), may_link_torch=True)
    return Blueprint(cell, recipes, target, described, (part,), verified)


def verification(target: Target) -> Verification:
    return Verification((StackSpec(Release(target.deepspeed), target),), may_link_torch=True)
