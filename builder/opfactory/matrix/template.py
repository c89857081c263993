"""The matrix that ``opfactory init`` writes."""

from __future__ import annotations

from pathlib import Path
from string import Template

from ..ds_prebuilt_ops.spec.names import numbers
from ..recipes import Recipes


def starter(recipes: Recipes) -> str:
    return Template(Path(__file__).with_name("starter.yaml").read_text()).substitute(
        deepspeed=max(recipes.deepspeed.releases, key=numbers),
        torch=max(recipes.torch_releases, key=numbers),
        cuda=recipes.portable.cuda,
    )
