"""What the suites share: a factory, and a row of the report."""

from __future__ import annotations

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from opfactory import matrix, pipeline, recipes
from opfactory.backends import HostBackend
from opfactory.blueprint import resolve
from opfactory.cache import Cache
from opfactory.cell import ExactCell, PlannedCell
from opfactory.job import Job
from opfactory.provision.stack import Stack

_T = TypeVar("_T")


@dataclass(frozen=True)
class Row:
    what: str
    figure: str
    target: str = ""
    met: bool = True

    @classmethod
    def ratio(cls, what: str, ours: float, theirs: float, target: float, unit: str = "s") -> Row:
        """For figures of which less is better."""
        figure = f"{ours:.4g} {unit} against {theirs:.4g} {unit}: {theirs / ours:.2f}x"
        return cls(what, figure, f"{target:g}x", theirs / ours >= target)

    def __str__(self) -> str:
        verdict = self.target and f"target {self.target}: {'met' if self.met else 'MISSED'}"
        return f"{self.what:<44}{self.figure:<48}{verdict}".rstrip()


@dataclass
class Bench:
    job: Job
    folder: Path

    @classmethod
    @contextlib.contextmanager
    def open(cls) -> Iterator[Bench]:
        cache = Cache.open()
        with cache.scratch() as folder:
            bench = cls(Job.start("benchmark", recipes.load(), cache, print), folder)
            bench.job = replace(bench.job, progress=bench.say)
            yield bench

    def say(self, message: str) -> None:
        print(f"  {time.strftime('%X')}  {message}", file=sys.stderr, flush=True)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def matrix(self, **keys: object) -> tuple[Path, list[PlannedCell]]:
        path, data = self.new_folder() / "matrix.yaml", self.job.recipes
        path.write_text(json.dumps({"deepspeed": "0.20.3", "python": "current", **keys}))
        return path, matrix.expand(matrix.read(path, None, data), data).cells

    def fetch(self, **keys: object) -> tuple[ExactCell, Stack]:
        """Return the cell of its newest part, and that part's stack."""
        (cell,) = self.matrix(**keys)[1]
        newest = resolve(self.job, cell).parts[-1].cell
        return newest, pipeline.fetch_cell(self.job, cell, HostBackend())

    def build(self, cell: PlannedCell) -> Path:
        blueprint = resolve(self.job, cell)
        return pipeline.produce(self.job, blueprint, HostBackend(), self.new_folder())[0]


def timed(work: Callable[[], _T]) -> tuple[_T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
