"""Runs ``opfactory build`` as its users do, and takes the CPU time of all that it starts."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from opfactory.cache import SHARED_FILES
from opfactory.cache.pruning import CONDA

from .bench import Bench

_T = TypeVar("_T")
_REPOSITORY = Path(__file__).parents[1]
_DOWNLOADS = ("torch", "toolchains", "packages", "sdists", CONDA, SHARED_FILES)


def cpu_seconds(work: Callable[[], _T]) -> tuple[_T, float]:
    start = sum(os.times()[:4])
    return work(), sum(os.times()[:4]) - start


@dataclass(frozen=True)
class Factory:
    """A factory with an index of its own, and a cache that starts with the downloads alone."""

    bench: Bench
    folder: Path

    @classmethod
    def new(cls, bench: Bench) -> Factory:
        folder = bench.new_folder()
        (folder / "cache").mkdir()
        for kind in _DOWNLOADS:
            (folder / "cache" / kind).symlink_to(bench.job.cache.folder(kind))
        return cls(bench, folder)

    @property
    def wheels(self) -> list[Path]:
        return sorted(self.folder.glob("dist/packages/ds_prebuilt_ops_bin-*.whl"))

    def build(self, **keys: object) -> float:
        """Counts every stage but the downloads, and the bytecode that pip would compile in them."""
        matrix, _ = self.bench.matrix(ops="training", **keys)
        _, stack = self.bench.fetch(ops="training", **keys)
        paths = {"PYTHONPATH": os.pathsep.join(map(str, stack.paths)), "DS_ACCELERATOR": "cpu"}
        command = [str(stack.python), "-c", "import deepspeed"]
        self.bench.job.log.run("compiling bytecode", command, env=os.environ | paths)
        options = ["--backend=host", f"--matrix={matrix}"]
        self.run("fetch", *options, OPFACTORY_CACHE=str(self.bench.job.cache.root))
        return cpu_seconds(lambda: self.run("build", *options, "--offline"))[1]

    def run(self, *arguments: str, **more: str) -> None:
        variables = {"PYTHONPATH": str(_REPOSITORY / "builder"), "PYTHONDONTWRITEBYTECODE": ""}
        variables["OPFACTORY_CACHE"] = str(self.folder / "cache")
        subprocess.run(
            [sys.executable, "-m", "opfactory", *arguments],
            env=os.environ | variables | more,
            cwd=self.folder,
            stdout=sys.stderr,
            check=True,
        )
