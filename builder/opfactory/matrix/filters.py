"""Tells which rows of axis values an ``exclude``, an ``include`` or an ``--only`` means."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ..cell import PYPI
from ..ds_prebuilt_ops.spec.names import ANY
from ..recipes import Recipes
from .spelling import Range


def pypi_flavour(axes: Mapping[str, Any], recipes: Recipes) -> str:
    """Return PyPI's flavour of a row's torch. It stays ``pypi`` if the recipes lack that torch."""
    release = recipes.torch_releases.get(axes["torch"])
    return release.flavours(axes["arch"]).pypi if release else PYPI


class Rows:
    """A set of rows is an integer with one bit for each, so a filter never loops over them."""

    def __init__(self, rows: Iterable[Mapping[str, Any]], recipes: Recipes) -> None:
        self._having: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(int))
        self._all = 0
        for number, axes in enumerate(rows):
            bit = 1 << number
            self._all |= bit
            for axis, value in axes.items():
                # A portable cell is taken whole, for any one of its releases.
                is_list = axis == "deepspeed" and axes["torch"] == ANY and isinstance(value, str)
                for one in value.split(",") if is_list else [value]:
                    self._having[axis][one] |= bit
            if axes["cuda"] == pypi_flavour(axes, recipes):
                self._having["cuda"][PYPI] |= bit

    def matching(self, wanted: Mapping[str, Iterable[Any]]) -> int:
        """Return the rows in which each axis has one of its wanted values."""
        found = self._all
        for axis, values in wanted.items():
            either = 0
            for value in values:
                either |= self._with(axis, value)
            found &= either
        return found

    def _with(self, axis: str, value: Any) -> int:
        if isinstance(value, tuple):  # A torch, and the flavour that it was written with.
            version, cuda = value
            return self._with(axis, version) & (self._with("cuda", cuda) if cuda else self._all)
        if isinstance(value, Range):
            inside = (rows for held, rows in self._having[axis].items() if str(held) in value)
            return functools.reduce(operator.or_, inside, 0)
        return self._having[axis].get(value, 0)


def positions(rows: int) -> list[int]:
    bits, found = f"{rows:b}"[::-1], []
    position = bits.find("1")
    while position >= 0:
        found.append(position)
        position = bits.find("1", position + 1)
    return found
