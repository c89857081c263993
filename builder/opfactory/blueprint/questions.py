"""Decides which runs of DeepSpeed's builders tell how a part's ops are compiled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..cell import ExactCell
from ..matrix import gpus
from ..recipes import Recipes
from .values import Question


def of_ops(
    recipes: Recipes, cell: ExactCell, version: str, accelerators: Iterable[str], newest: str
) -> Iterator[Question]:
    """Ask once for each accelerator, and apart for each op whose builder looks at the GPU.

    The builders are told of no GPU after ``newest``, which stands for those too.
    """
    apart = []
    for name in cell.ops:
        generations = recipes.fix(name, version, cell.axes).gpu_generations
        for first, gpu_arch in gpus.by_generation(cell.gpu_arch, generations).items():
            alone = replace(cell, ops=(name,), gpu_arch=gpu_arch, takes_unknown_ops=False)
            apart.append(Question("cuda", alone, gpus.told_up_to(newest, gpu_arch), first))
    if others := tuple(op for op in cell.ops if all(op not in one.cell.ops for one in apart)):
        told = gpus.told_up_to(newest, cell.gpu_arch)
        for accelerator in accelerators:
            yield Question(accelerator, replace(cell, ops=others), told)
    yield from apart
