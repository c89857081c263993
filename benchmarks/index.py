"""Times resolving, installing and publishing on a served index of 2,000 binary wheels.

    python benchmarks/index.py [--wheels N] [--runs N]

It needs no network and no compiler: the wheels have real metadata and no code.
Exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import compileall
import contextlib
import itertools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path

import pip

from opfactory import published, recipes
from opfactory.cache import Cache
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops import __version__ as loader_version
from opfactory.ds_prebuilt_ops.spec.filenames import wheel_tag
from opfactory.ds_prebuilt_ops.spec.fit import Target
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest, Op, version_of
from opfactory.ds_prebuilt_ops.spec.names import BINARY, BINARY_PACKAGE, LOADER, MANIFEST_PATH
from opfactory.ds_prebuilt_ops.spec.wheelfile import dist_info, write_wheel
from opfactory.index import open_static
from opfactory.index.record import describe
from opfactory.job import Job
from opfactory.pipeline import publish_wheel
from opfactory.project.metadata import core_metadata
from opfactory.verified import Verified
from opfactory.verify import OpenWheel

RESOLVE_TARGET = 0.3
CHOOSING_TARGET = 3.0
ADDING_TARGET = 5.0
"""Up to 20,000 wheels. The other two are for 2,000."""

PYTHON = "{}.{}".format(*sys.version_info)
CELL = Target("0.20.0", PYTHON, "2.13.0", "13.0", host_arch(), "2.28", "c" * 40, True)
"""The one that fits the environment. Nearly every other wheel is newer."""
OPS = ("async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "fused_adam", "fused_lamb", "pin_memory")
SETS = ["baseline", "avx2", "avx512"]
VERIFIED = [
    Verified(op, ["cpu", "cuda"], name, ["linked", "loaded", "run on a CPU"])
    for op in OPS
    for name in SETS
]

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    """Of the command and its children, without the server."""

    def __sub__(self, other: Timing) -> Timing:
        return Timing(self.wall - other.wall, self.cpu - other.cpu)

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} s of CPU)"


def median(timings: Sequence[Timing]) -> Timing:
    return Timing(
        statistics.median(timing.wall for timing in timings),
        statistics.median(timing.cpu for timing in timings),
    )


def timed(command: Command, variables: Mapping[str, str]) -> Timing:
    def clocks() -> Timing:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Timing(time.perf_counter(), usage.ru_utime + usage.ru_stime)

    start = clocks()
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stdout}{result.stderr}")
    return clocks() - start


def cells() -> Iterator[Target]:
    yield CELL
    pythons = [f"3.{minor}" for minor in range(10, 15)]
    torches = [f"2.{minor}.0" for minor in range(10, 15)]
    for patch in itertools.count():
        for python, torch, cuda, arch in itertools.product(
            pythons, torches, ("cpu", "12.6", "12.8", "13.0"), ("x86_64", "aarch64")
        ):
            cell = replace(
                CELL, deepspeed=f"0.20.{patch}", python=python, torch=torch, cuda=cuda, arch=arch
            )
            if cell != CELL:
                yield cell


def write_binary(job: Job, folder: Path, cell: Target, revision: int = 1) -> Path:
    ops = [
        Op(name, name, "Builder", ["cpu", "cuda"], [], dict.fromkeys(SETS, f"{name}.so"))
        for name in OPS
    ]
    manifest = Manifest(
        loader=loader_version,
        cell=cell,
        revision=revision,
        instruction_sets=SETS,
        cpu_probe=f"{BINARY_PACKAGE}/probe.so",
        gpu_arch=[],
        ops=ops,
        omitted={},
        hashes={},
        toolchain=[],
        source_sha256="",
        inputs={"ops": OPS},
    )
    files = {
        MANIFEST_PATH: manifest.dumps().encode(),
        f"{dist_info(BINARY, str(manifest.version))}/METADATA": core_metadata(
            manifest, [], job.recipes
        ),
    }
    return write_wheel(folder, BINARY, str(manifest.version), wheel_tag(cell), files)


def write_package(folder: Path, name: str, release: str, files: Mapping[str, bytes]) -> Path:
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n".encode()
    contents = {f"{name}/{path}": data for path, data in {"__init__.py": b"", **files}.items()}
    contents[f"{dist_info(name, release)}/METADATA"] = metadata
    return write_wheel(folder, name, release, "py3-none-any", contents)


def write_stack(folder: Path) -> list[Path]:
    """Write stand-ins for torch and DeepSpeed."""
    torch = (
        f"__version__ = '{CELL.torch}+cu130'\ncuda = '{CELL.cuda}'\n"
        f"git_version = '{CELL.torch_git_version}'\n"
    )
    deepspeed = {"git_version_info_installed.py": f"version = '{CELL.deepspeed}'\n".encode()}
    return [
        write_package(folder, "torch", CELL.torch, {"version.py": torch.encode()}),
        write_package(folder, "deepspeed", CELL.deepspeed, deepspeed),
    ]


def fill_index(job: Job, root: Path, wheels: Path, count: int) -> None:
    index = open_static(str(root))
    for cell in itertools.islice(cells(), count):
        wheel = write_binary(job, wheels, cell)
        index.add(wheel.name, wheel.read_bytes(), VERIFIED)
    published.add_companions(job, index, CELL, wheels)
    index.refresh()


@contextlib.contextmanager
def served(root: Path) -> Iterator[str]:
    command: Command = [sys.executable, "-m", "opfactory", "serve", root, "--port", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def time_clients(prefix: Path, stack: list[Path], url: str, runs: int) -> list[Timing]:
    """Return the medians of resolve, of the bare install and of the exact pin."""
    venv.create(prefix, symlinks=True)
    site = prefix / f"lib/python{PYTHON}/site-packages"
    compileall.compile_dir(shutil.copytree(pip.__path__[0], site / "pip"), quiet=1)
    variables = {
        "HOME": str(prefix),
        "PATH": os.defpath,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_INDEX_URL": url,
    }
    installer: Command = [prefix / "bin/python", "-m", "pip"]
    timed([*installer, "install", *stack], variables)
    expected = str(version_of(CELL, 1))

    def install(*requirements: str) -> Timing:
        timed([*installer, "uninstall", "--yes", LOADER, BINARY], variables)
        timing = timed([*installer, "install", *requirements], variables)
        found = [wheel.version for wheel in distributions(name=BINARY, path=[str(site)])]
        if found != [expected]:
            sys.exit(f"pip install {requirements} installed {found}, not {expected}")
        return timing

    # In turns, so that a busy spell slows both alike.
    pins = (f"{LOADER}=={loader_version}", f"{BINARY}=={expected}")
    bare, pinned = zip(*((install(LOADER), install(*pins)) for _ in range(runs)), strict=True)
    resolves = [timed([prefix / "bin" / LOADER, "resolve"], variables) for _ in range(runs)]
    return [median(resolves), median(bare), median(pinned)]


def time_adding(job: Job, root: Path, wheels: Path, runs: int) -> tuple[Timing, int]:
    """Return the median of ``opfactory publish``, and how many other wheels a publish opens."""

    def verified_wheel(revision: int) -> Path:
        wheel = write_binary(job, wheels, CELL, revision)
        record = replace(describe(wheel.name, wheel.read_bytes())[0], verified=VERIFIED)
        wheel.with_name(f"{wheel.name}.json").write_bytes(record.dumps())
        return wheel

    command: Command = [sys.executable, "-m", "opfactory", "publish", "--to", root]
    timings = [timed([*command, verified_wheel(2 + run)], os.environ) for run in range(runs)]

    wheel = verified_wheel(2 + runs)
    opened: set[str] = set()

    def watch(event: str, details: tuple[object, ...]) -> None:
        if event == "open":
            opened.add(str(details[0]))

    sys.addaudithook(watch)
    publish_wheel(job, OpenWheel.read(wheel), open_static(str(root)))
    others = {Path(path).name for path in opened if path.endswith(".whl")} - {wheel.name}
    return median(timings), len(others)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--wheels", type=int, default=2000, metavar="N")
    parser.add_argument("--runs", type=int, default=5, metavar="N")
    arguments = parser.parse_args()
    if min(arguments.wheels, arguments.runs) < 1:
        parser.error("--wheels and --runs must be at least 1")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["OPFACTORY_CACHE"] = str(folder / "cache")
        job = Job.start("benchmark", recipes.load(), Cache.open(), lambda message: None)
        root, wheels = folder / "index", job.cache.folder("wheels")
        stack = write_stack(wheels)
        print(f"publishing {arguments.wheels} wheels", file=sys.stderr)
        fill_index(job, root, wheels, arguments.wheels)
        print("timing", file=sys.stderr)
        with served(root) as url:
            resolve, bare, pinned = time_clients(folder / "env", stack, url, arguments.runs)
        adding, others = time_adding(job, root, wheels, arguments.runs)
        reindex = timed([sys.executable, "-m", "opfactory", "reindex", root], os.environ)

    choosing = bare - pinned
    rows: list[tuple[str, object, str, bool]] = [
        (f"{LOADER} resolve", resolve, f"under {RESOLVE_TARGET} s", resolve.wall < RESOLVE_TARGET),
        ("pip install, exact pin", pinned, "", True),
        (f"pip install {LOADER}", bare, "", True),
        ("  slower by", choosing, f"at most {CHOOSING_TARGET} s", choosing.wall <= CHOOSING_TARGET),
        (
            "opfactory publish, one wheel",
            adding,
            f"under {ADDING_TARGET} s",
            adding.wall < ADDING_TARGET,
        ),
        ("  other wheels read", others, "0", others == 0),
        ("opfactory reindex", reindex, "", True),
    ]
    print(
        f"{arguments.wheels} binary wheels, Python {PYTHON}, pip {pip.__version__}, "
        f"medians of {arguments.runs} runs"
    )
    for what, figure, target, met in rows:
        verdict = target and f"target {target}: {'met' if met else 'MISSED'}"
        print(f"{what:<30}{figure!s:<26}{verdict}".rstrip())
    return not all(met for *_, met in rows)


if __name__ == "__main__":
    sys.exit(main())
