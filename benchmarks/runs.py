"""Runs ``opfactory build`` as its users do, and takes the CPU time of all that it starts."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from opfactory.cache import SHARED_FILES
from opfactory.cache.pruning import CONDA

from .bench import Bench

RELEASED = "cd38117"

_REPOSITORY = Path(__file__).parents[1]
_DOWNLOADS = ("torch", "toolchains", "packages", "sdists", CONDA, SHARED_FILES)


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float

    @classmethod
    def of(cls, work: Callable[[], object]) -> Cost:
        cpu, wall = sum(os.times()[:4]), time.perf_counter()
        work()
        return cls(sum(os.times()[:4]) - cpu, time.perf_counter() - wall)


@dataclass(frozen=True)
class Factory:
    """A factory with an index of its own, and a cache that starts with the downloads alone."""

    bench: Bench
    source: Path
    folder: Path

    @classmethod
    def new(cls, bench: Bench, revision: str | None = None) -> Factory:
        folder, source = bench.new_folder(), _REPOSITORY
        (folder / "cache").mkdir()
        for kind in _DOWNLOADS:
            (folder / "cache" / kind).symlink_to(bench.job.cache.folder(kind))
        if revision:
            source, archive = folder / "source", folder / "source.tar"
            subprocess.run(["git", "archive", "-o", archive, revision], cwd=_REPOSITORY, check=True)
            shutil.unpack_archive(archive, source)
        return cls(bench, source, folder)

    @property
    def wheels(self) -> list[Path]:
        return sorted(self.folder.glob("dist/packages/ds_prebuilt_ops_bin-*.whl"))

    def build(self, *, may_fail: bool = False, **keys: object) -> Cost:
        """Counts every stage but the downloads, and the bytecode that pip would compile in them."""
        matrix, cells = self.bench.matrix(ops="training", **keys)
        self.bench.say(f"{self.source.name}: {cells[0]}, and {len(cells) - 1} more")
        stack = self.bench.fetch(ops="training", **{**keys, "deepspeed": str(cells[0].deepspeed)})[
            1
        ]
        paths = {"PYTHONPATH": os.pathsep.join(map(str, stack.paths)), "DS_ACCELERATOR": "cpu"}
        command = [str(stack.python), "-c", "import deepspeed"]
        self.bench.job.log.run("compiling bytecode", command, env=os.environ | paths)
        self._run("fetch", matrix, OPFACTORY_CACHE=str(self.bench.job.cache.root))

        def build() -> None:
            with contextlib.suppress(*[subprocess.CalledProcessError] * may_fail):
                self._run("build", matrix, "--offline")

        return Cost.of(build)

    def _run(self, verb: str, matrix: Path, *options: str, **more: str) -> None:
        command = [sys.executable, "-m", "opfactory", verb, "--backend=host", f"--matrix={matrix}"]
        variables = {"PYTHONPATH": str(self.source / "builder"), "PYTHONDONTWRITEBYTECODE": ""}
        variables["OPFACTORY_CACHE"] = str(self.folder / "cache")
        subprocess.run(
            [*command, *options],
            env=os.environ | variables | more,
            cwd=self.folder,
            stdout=sys.stderr,
            check=True,
        )
