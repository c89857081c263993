"""Reads each place that may have DeepSpeed, and makes a matrix of the stacks there."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import matrix
from ..cell import AXES, PYPI, Release, host_arch
from ..ds_prebuilt_ops.spec.names import numbers
from ..ds_prebuilt_ops.spec.urls import redact
from ..errors import InputError
from ..matrix import spelling
from ..matrix.reader import DEFAULTS
from ..recipes import Recipes
from ..recipes.yamlfile import Place
from . import flavours, kinds, portable
from .found import Found, NotPinnedError, NotUnderstoodError, Result, UnclearError, knowing, real
from .places import Places

Stacks = dict[tuple[str, ...], list[Path]]
"""The five values of each stack, and where it was found."""
_OFFLOADS_WITHOUT_NVCC_FROM = (0, 14, 3)


@dataclass(frozen=True)
class Survey:
    stacks: Stacks
    portable: dict[str, list[Path]]
    """Each release of DeepSpeed, with the places that the portable wheel serves from it."""
    only_portable: list[str]
    """Those of these places that give no exact stack, each with the reason."""
    unclear: list[str]
    """The places that nothing serves, each with the reason."""

    @property
    def archs(self) -> list[str]:
        """A place that leaves the machine type open is taken to be for this one."""
        unsaid = [host_arch()] if self.only_portable else []
        return sorted({*(axes[-1] for axes in self.stacks), *unsaid})


def survey(paths: Sequence[Path], recipes: Recipes) -> Survey:
    places = Places()
    for root in paths:
        places.add(root)
    results = {path: _read(path, reader, recipes) for path, reader in places.readers.items()}
    found = {
        path: clear
        for path, its in results.items()
        if (clear := [one for one in its if isinstance(one, Found)])
    }
    stacks: Stacks = {}
    served: dict[str, list[Path]] = {}
    only_portable: list[str] = []
    unclear = places.problems
    for path, its in results.items():
        # conda's base may have no DeepSpeed itself, and hold environments that do.
        if path in paths and not any(results[one] for one in results if one.is_relative_to(path)):
            unclear.append(f"{path}: it has no DeepSpeed.")
        for result in _not_settled_elsewhere(path, its, found):
            if release := portable.release_for(result, recipes):
                served.setdefault(release, []).append(path)
            reasons = only_portable if release else unclear
            if isinstance(result, Found):
                try:
                    stacks.setdefault(_axes(result, path, recipes), []).append(path)
                except (ValueError, InputError) as error:
                    reasons.append(f"{path}: {error}")
            elif path in paths or not isinstance(result, NotUnderstoodError):
                reasons.append(f"{path}: {result}.")
    ordered = sorted(stacks, key=lambda axes: ([numbers(value) for value in axes], axes))
    return Survey(
        {axes: list(dict.fromkeys(stacks[axes])) for axes in ordered},
        {name: list(dict.fromkeys(served[name])) for name in sorted(served, key=numbers)},
        [redact(line) for line in dict.fromkeys(only_portable)],
        [redact(line) for line in dict.fromkeys(unclear)],
    )


def matrix_text(stacks: Stacks, first: Sequence[str] = ()) -> str:
    lines = ["include:", *first]
    for axes, paths in stacks.items():
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        values = ", ".join(f"{axis}: {value}" for axis, value in zip(AXES, axes, strict=True))
        lines += [f"  # {json.dumps(str(paths[0]))}{more}", f"  - {{{values}}}"]
    return "\n".join(lines)


def portable_entry(found: Survey, recipes: Recipes) -> list[str]:
    """Where every place has an exact cell, it is only a comment."""
    if not found.portable:
        return []
    releases, arch = ", ".join(found.portable), ", ".join(found.archs)
    values = f"python: any, torch: any, cuda: {recipes.portable.cuda}, arch: [{arch}]"
    return [
        "  # The portable wheel. For the training ops, it can take the place of the cells below.",
        f"  {'' if found.only_portable else '# '}- {{deepspeed: [{releases}], {values}}}",
    ]


def _read(path: Path, reader: kinds.Reader, recipes: Recipes) -> list[Result]:
    try:
        return [_with_flavour(result, recipes) for result in reader(path)]
    except UnclearError as error:
        return [error]
    except OSError as error:
        return [UnclearError(error)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        return [UnclearError(f"it is damaged ({cause}). Correct it, or make it again")]


def _with_flavour(result: Result, recipes: Recipes) -> Result:
    if not isinstance(result, Found):
        return result
    try:
        with knowing(portable.wanted_by(result)):
            return replace(result, torch=flavours.torch_with_flavour(result, recipes.torch.index))
    except UnclearError as error:
        return error


def _not_settled_elsewhere(
    path: Path, results: list[Result], found: dict[Path, list[Found]]
) -> Iterator[Result]:
    """A file's lock, or a file that includes it, makes the choices that it leaves open."""
    if not results:
        return
    locked = [one for lock in found if kinds.is_lock_of(lock, path) for one in found[lock]]
    file = real(path)
    is_included = any(file in one.included for stacks in found.values() for one in stacks)
    for result in results:
        if isinstance(result, NotPinnedError) and (locked or is_included):
            continue
        # The lock knows the flavour better. With other versions, it is stale, and both count.
        if isinstance(result, Found) and _versions(result) in map(_versions, locked):
            continue
        yield result


def _versions(found: Found) -> tuple[str, str]:
    return _in_full(found.deepspeed), _in_full(found.torch).partition("+")[0]


def _in_full(version: str) -> str:
    """To an installer, ==2.9 is 2.9.0."""
    return re.sub(r"^(\d+\.\d+)(?=$|\+)", r"\1.0", version)


def _axes(found: Found, path: Path, recipes: Recipes) -> tuple[str, ...]:
    """Put the stack through the matrix's own rules, so that what is printed can be planned."""
    torch = spelling.torch(_in_full(found.torch), recipes)
    axes: dict[str, list[object]] = {
        "deepspeed": [Release(str(spelling.deepspeed(_in_full(found.deepspeed), recipes)))],
        "python": [spelling.python(found.python, recipes)],
        "torch": [torch],
        "cuda": [torch[1] or PYPI],
        "arch": [found.arch],
    }
    plan = matrix.expand(matrix.Matrix(Place(str(path)), axes, DEFAULTS, [], []), recipes)
    if not plan.cells:
        raise ValueError(f"{plan.notes[0].text.removeprefix('dropped: ')}.")
    cell = plan.cells[0]
    has_nvcc = not cell.flavour.is_cuda or recipes.toolchain.cuda[cell.cuda].nvcc
    if not has_nvcc and numbers(found.deepspeed) < _OFFLOADS_WITHOUT_NVCC_FROM:
        raise ValueError(
            f"no GPU job could use its wheel. There is no nvcc for CUDA {cell.cuda}, which the "
            "CPU optimizers need before DeepSpeed 0.14.3. Use that DeepSpeed or a later one, or a "
            "torch for CUDA 12."
        )
    return tuple(cell.axes.values())
