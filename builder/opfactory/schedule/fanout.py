"""Deals cells out to CI jobs, each of which selects its own through ``--only``."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..cell import PlannedCell, Release
from .partition import effort, partition

GITHUB_JOB_LIMIT = 256

_T = TypeVar("_T")
_K = TypeVar("_K", bound=Hashable)


@dataclass(frozen=True)
class Batch:
    """The cells of one job. They are all for one machine type."""

    cells: tuple[PlannedCell, ...]

    @property
    def arch(self) -> str:
        return self.cells[0].arch

    @property
    def name(self) -> str:
        torches = _distinct(cell.torch_build for cell in self.cells)
        pythons = _distinct(cell.python for cell in self.cells)
        return f"torch {' '.join(torches)}, Python {' '.join(pythons)}, {self.arch}"

    @property
    def selections(self) -> list[list[str]]:
        """The arguments of one ``opfactory build`` each.

        ``--only`` selects every combination of its values. So a selection is a full grid of this
        batch's cells, and takes in no other, whatever else the matrix holds.
        """
        selections = []
        for (torch, cuda, arch), cells in _group(self.cells, _downloads).items():
            by_python = _group(cells, lambda cell: cell.python)
            rows = [(python, _deepspeed_values(own)) for python, own in by_python.items()]
            for deepspeeds, alike in _group(rows, lambda row: row[1]).items():
                options = [f"deepspeed={value}" for value in deepspeeds]
                options += [f"python={','.join(python for python, _ in alike)}"]
                options += [f"torch={torch}", f"cuda={cuda}", f"arch={arch}"]
                selections.append([word for option in options for word in ("--only", option)])
        return selections


def batches(cells: Sequence[PlannedCell], limit: int = GITHUB_JOB_LIMIT) -> list[Batch]:
    """Give each cell a job. Past the limit, cells that share downloads share one."""
    if len(cells) <= limit:
        return [Batch((cell,)) for cell in cells]
    machines = _group(cells, lambda cell: cell.arch).values()
    total = sum(map(effort, cells))
    return [
        Batch(tuple(part))
        for own in machines
        # By Python, as a job starts with no cache, and each Python has a torch wheel of its own.
        for part in partition(own, max(1, limit * sum(map(effort, own)) // total), "python")
    ]


def _downloads(cell: PlannedCell) -> tuple[str, str, str]:
    return cell.torch, cell.cuda, cell.arch


def _deepspeed_values(cells: list[PlannedCell]) -> tuple[str, ...]:
    """Releases go in one comma list. A fork stands alone, as its name may hold a comma."""
    releases = ",".join(str(c.deepspeed) for c in cells if isinstance(c.deepspeed, Release))
    forks = [str(c.deepspeed) for c in cells if not isinstance(c.deepspeed, Release)]
    return tuple(value for value in (releases, *forks) if value)


def _group(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
