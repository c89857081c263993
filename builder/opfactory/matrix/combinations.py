"""Multiplies a matrix out, with ``exclude`` and ``include`` as in GitHub Actions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..cell import AXES, PYPI
from ..recipes import Recipes
from ..recipes.yamlfile import Place
from .filters import Rows, positions, pypi_flavour
from .reader import Matrix, Rule, listed

MAX_COMBINATIONS = 20_000


@dataclass
class Combination:
    axes: dict[str, Any]
    settings: dict[str, Any]
    included_at: Place | None = None
    """Set when an ``include`` entry asks for exactly this one."""


def combine(matrix: Matrix, recipes: Recipes) -> list[Combination]:
    _check_flavours(matrix)
    _check_count(matrix, _count(matrix.axes) + sum(_count(rule.axes) for rule in matrix.include))
    product = _product(matrix.axes) if matrix.axes.keys() == set(AXES) else []
    grid = list({_key(axes := _settled(row, recipes)): axes for row in product}.values())
    rows = Rows(grid, recipes)
    kept = rows.matching({})
    for rule in matrix.exclude:
        kept &= ~rows.matching(rule.axes)
    originals = {at: Combination(grid[at], dict(matrix.settings)) for at in positions(kept)}
    added: dict[tuple[Any, ...], Combination] = {}
    for rule in matrix.include:
        for wanted in _product(rule.axes):
            # An entry adds its settings to the combinations that it agrees with, else is a new one.
            agreeing = kept & rows.matching({axis: [value] for axis, value in wanted.items()})
            for at in positions(agreeing):
                originals[at].settings |= rule.settings
            for axes, place in _additions(wanted, matrix, rule) if not agreeing else ():
                key = _key(axes := _settled(axes, recipes))
                settings = added[key].settings if key in added else matrix.settings
                added[key] = Combination(axes, settings | rule.settings, place)
            _check_count(matrix, len(added))
    return [*originals.values(), *added.values()]


def _additions(
    wanted: dict[str, Any], matrix: Matrix, rule: Rule
) -> Iterator[tuple[dict[str, Any], Place | None]]:
    """What torch never released is an error where it is named, and drops out of a range."""
    own = {axis: [(value, None) if axis == "torch" else value] for axis, value in wanted.items()}
    releases = {axis: listed(axis, values, rule.place) for axis, values in own.items()}
    for axes in _product(releases):
        yield _complete(axes, matrix, rule), rule.place if releases == own else None


def _settled(axes: dict[str, Any], recipes: Recipes) -> dict[str, Any]:
    return axes | {"cuda": pypi_flavour(axes, recipes)} if axes["cuda"] == PYPI else axes


def _key(axes: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(axes[axis] for axis in AXES)


def _check_count(matrix: Matrix, count: int) -> None:
    if count > MAX_COMBINATIONS:
        raise matrix.place.error(
            f"{count} combinations are over the limit of {MAX_COMBINATIONS}. Split the matrix."
        )


def _count(axes: dict[str, list[Any]]) -> int:
    return math.prod(max(len(values), 1) for values in axes.values())


def _product(axes: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    seen = set()
    for values in itertools.product(*(values or [None] for values in axes.values())):
        combination = dict(zip(axes, values, strict=True))
        if "torch" in combination:
            # A torch that is written with its flavour goes with that flavour alone.
            combination["torch"], cuda = combination["torch"]
            if cuda:
                combination["cuda"] = cuda
        key = tuple(combination.values())
        if key not in seen:
            seen.add(key)
            yield combination


def _check_flavours(matrix: Matrix) -> None:
    written = {cuda for _, cuda in matrix.axes.get("torch", [])}
    unused = [cuda for cuda in matrix.axes.get("cuda", []) if cuda not in written]
    if unused and written and None not in written:
        raise matrix.place.error(
            f"`cuda` lists {unused[0]}, but every `torch` has another flavour after its +. "
            "Write the flavours in one of the two places."
        )


def _complete(wanted: dict[str, Any], matrix: Matrix, rule: Rule) -> dict[str, Any]:
    """Fill in the axes that an entry leaves out, where the matrix has only one value for them."""
    rest = {axis: values for axis, values in matrix.axes.items() if axis not in wanted}
    options = list(_product(rest))
    for axis in (axis for axis in AXES if axis not in wanted):
        values = {option.get(axis) for option in options}
        if len(values) > 1 or values == {None}:
            raise rule.place.error(
                f"this entry matches no combination, so it adds a cell, which needs `{axis}`."
            )
    axes = options[0] | wanted
    return {axis: axes[axis] for axis in AXES}
