"""What the portable wheel of every release costs, and how much of a later release it serves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from opfactory import matrix
from opfactory.recipes import matches
from opfactory.system.process import bare_environment
from opfactory.verify import clean_room

from .bench import Bench, Row
from .runs import Factory

ADDED = "0.16.8"
"""It has the ops of the release before it."""


def measure(bench: Bench) -> Iterator[Row]:
    factory, recipes = Factory.new(bench), bench.job.recipes
    releases = [
        one for one in recipes.deepspeed.releases if matches(one, recipes.portable.deepspeed)
    ]
    first = build(factory, [one for one in releases if one != ADDED], revision=1)
    added = build(factory, releases, revision=2)
    hours, megabytes = (first + added) / 3600, wheel_of(factory, 2).stat().st_size / 1e6
    yield Row(f"{len(releases)} releases, all GPUs", f"{hours:.2f} CPU h", "4 h", hours <= 4)
    yield Row("  its size", f"{megabytes:.1f} MB", "100 MB", megabytes <= 100)
    yield Row("  adding a release", f"{added:.0f} CPU s", "60 s", added <= 60)
    build(factory, releases[:-3], revision=3)
    for release in releases[-3:]:
        yield served(bench, wheel_of(factory, 3), release)


def build(factory: Factory, releases: list[str], revision: int) -> float:
    cuda = factory.bench.job.recipes.portable.cuda
    return factory.build(
        deepspeed=releases, python="any", torch="any", cuda=cuda, revision=revision
    )


def wheel_of(factory: Factory, revision: int) -> Path:
    return next(factory.folder.glob(f"dist/packages/ds_prebuilt_ops_portable-{revision}-*.whl"))


def served(bench: Bench, wheel: Path, release: str) -> Row:
    """Count the ops that a release's own builders load. Each accelerator's version counts."""
    job, folder = bench.job, bench.new_folder()
    cuda = job.recipes.portable.cuda
    cell, stack = bench.fetch(deepspeed=release, python="any", torch="any", cuda=cuda)
    python = clean_room.make(job, stack, folder, wheel)
    probe = Path(__file__).with_name("probes") / "served.py"
    wanted, refused = 0, []
    for accelerator, ops in matrix.portable_ops_of(release, cell.ops, job.recipes, True).items():
        variables = bare_environment(folder, python.parent) | {"DS_ACCELERATOR": accelerator}
        output = job.log.run("loading ops", [python, probe, *ops], env=variables)
        wanted += len(ops)
        refused += [f"{op} ({accelerator})" for op in re.findall("(?m)^REFUSED (.*)", output)]
    figure = f"{wanted - len(refused)} of {wanted} ops; not {', '.join(refused) or 'none'}"
    return Row(f"  {release}, on a wheel without the last three", figure)
