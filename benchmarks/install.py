"""What `opfactory install` costs for the `training` set and one GPU, from no objects."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from opfactory.system.process import bare_environment

from .bench import Bench, Row
from .factory import CUDA_TORCH
from .runs import Factory, cpu_seconds


def measure(bench: Bench) -> Iterator[Row]:
    _, stack = bench.fetch(torch=CUDA_TORCH)
    bench.fetch(python="any", torch="any", cuda=bench.job.recipes.portable.cuda)
    folder = bench.new_folder()
    command = [str(stack.python), "-m", "venv", "--without-pip", str(folder / "env")]
    bench.job.log.run("making an environment", command, env=bare_environment(folder))
    stack.expose_in(next(folder.glob("env/lib/python*/site-packages")))
    run = partial(Factory.new(bench).run, "install", str(folder / "env"), "--gpu-arch=H100")
    seconds = cpu_seconds(run)[1]
    yield Row("opfactory install, one GPU", f"{seconds:.0f} CPU s", "300 s", seconds <= 300)
