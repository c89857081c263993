"""Small wheels that stand in for torch, DeepSpeed and compiled ops."""

import hashlib
import random
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from opfactory import __version__, recipes
from opfactory.backends.audit import code_hashes
from opfactory.backends.merge import write_described
from opfactory.cell import host_arch
from opfactory.ds_prebuilt_ops.spec.environment import op_source_fingerprint
from opfactory.ds_prebuilt_ops.spec.filenames import wheel_tag
from opfactory.ds_prebuilt_ops.spec.fit import Target
from opfactory.ds_prebuilt_ops.spec.manifest import Manifest, Op
from opfactory.ds_prebuilt_ops.spec.names import ANY, BINARY_PACKAGE, flavour
from opfactory.ds_prebuilt_ops.spec.wheelfile import dist_info, write_wheel
from opfactory.index.record import describe
from opfactory.project import sbom
from opfactory.project.metadata import core_metadata
from opfactory.verified import Verified
from opfactory.verify import OpenWheel

PYTHON = "{}.{}".format(*sys.version_info)
IMPORT_TRAP = b"raise SystemExit('this stand-in must not be imported')\n"

KERNEL = b"// a kernel\n"
VERIFIED = [Verified("cpu_adam", ["cpu"], "baseline", ["linked"])]

TORCHES = {
    # The version in its metadata, and its CUDA. One with no local part is PyPI's.
    "2.12.0": "13.0",
    "2.13.0": "13.0",
    "2.13.0+cpu": None,
    "2.13.0+cu126": "12.6",
    "2.13.0+cu130": "13.0",
    "2.14.0": "13.0",
    "2.14.1": "13.0",
}
DEEPSPEEDS = ("0.19.6", "0.20.2", "0.20.3")

PORTABLE_TARGET = Target(ANY, ANY, ANY, "cpu", host_arch(), "2.28")

_recipes = cache(recipes.load)


def package(folder, name, version, files, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {line}" for line in requires]
    metadata = {f"{dist_info(name, version)}/METADATA": "\n".join([*lines, ""]).encode()}
    return write_wheel(folder, name, version, "py3-none-any", {**files, **metadata})


def torch(
    folder,
    version,
    cuda=None,
    *,
    hip=None,
    commit=None,
    gpu_code=b"",
    requires=(),
    init=IMPORT_TRAP,
):
    public = version.partition("+")[0]
    full = version if "+" in version else f"{version}+{flavour(cuda or 'cpu')}"
    text = (
        f"from typing import Optional\n__version__ = {full!r}\ncuda: Optional[str] = {cuda!r}\n"
        f"git_version = {commit or commit_of(public)!r}\nhip: Optional[str] = {hip!r}\n"
    )
    files = {"torch/__init__.py": init, "torch/version.py": text.encode()}
    files["torch/lib/libtorch_python.so"] = b"\0sm_%d\0" + gpu_code + b"\0"
    return package(folder, "torch", version, files, requires)


def deepspeed(folder, version, kernel=KERNEL, init=IMPORT_TRAP):
    files = {
        "deepspeed/__init__.py": init,
        "deepspeed/git_version_info_installed.py": f"version='{version}'\n".encode(),
        "deepspeed/ops/csrc/adam.cpp": kernel,
        **{f"deepspeed/ops/op_builder/{name}.py": b"" for name in _recipes().op_sets["training"]},
    }
    return package(folder, "deepspeed", version, files, ["torch"])


def write_upstream(folder):
    for version, cuda in TORCHES.items():
        torch(folder, version, cuda)
    for version in DEEPSPEEDS:
        deepspeed(folder, version)


def commit_of(version):
    return hashlib.sha1(version.encode()).hexdigest()


@cache
def fingerprint():
    """Of the op sources that ``deepspeed`` has by default."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "adam.cpp").write_bytes(KERNEL)
        return op_source_fingerprint(Path(folder), Path(folder))


def target(torch="2.13.0", cuda="cpu", deepspeed="0.20.2", **changes):
    commit = commit_of(torch)
    cell = Target(
        deepspeed, PYTHON, torch, cuda, host_arch(), "2.28", commit, True, None, fingerprint()
    )
    return replace(cell, **changes)


def op(name, gpu_arch=(), sets=("baseline",), accelerators=("cpu", "cuda")):
    files = {level: f"{BINARY_PACKAGE}/{level}/{name}.so" for level in sets}
    return Op(
        name, f"deepspeed.ops.{name}", f"{name}.Builder", list(accelerators), list(gpu_arch), files
    )


def binary(
    folder,
    cell,
    revision=1,
    ops=None,
    probe=b"\x7fELF",
    loader="0.1.0",
    factory=__version__,
    releases=(),
    sets=(),
    **more,
):
    """Write a binary wheel with real metadata and no code, and a record that vouches for it.

    ``releases`` are a portable wheel's, and ``more`` are fields of the manifest.
    """
    ops = ops or [op("cpu_adam")]
    if releases:
        ops = [replace(one, releases=one.releases or list(releases)) for one in ops]
        hashes = {"source_sha256": "", "builders_fingerprint": ""}
        more["releases"] = dict.fromkeys(releases, hashes)
    package, name = cell.package, cell.distribution
    ops = [
        replace(one, files={k: v.replace(BINARY_PACKAGE, package) for k, v in one.files.items()})
        for one in ops
    ]
    files = {path: b"\x7fELF" + path.encode() for found in ops for path in found.files.values()}
    files[f"{package}/probe.so"] = probe
    manifest = Manifest(
        loader=loader,
        cell=cell,
        revision=revision,
        instruction_sets=["baseline", "avx2", "avx512", "future"],
        cpu_probe=f"{package}/probe.so",
        gpu_arch=sorted({name for found in ops for name in found.gpu_arch}),
        ops=ops,
        omitted={},
        hashes={path: hashlib.sha256(data).hexdigest() for path, data in files.items()},
        toolchain=[],
        source_sha256="",
        inputs={"ops": [found.name for found in ops], **({"factory": factory} if factory else {})}
        | ({"sets": sets} if sets else {}),
        **more,
    )
    if cell.is_portable:
        manifest.inputs["deepspeed"] = list(releases or DEEPSPEEDS)
    version = str(manifest.version)
    files[f"{package}/__init__.py"] = b""
    for path in (sbom.PATH, "licenses/deepspeed/LICENSE"):
        files[f"{dist_info(name, version)}/{path}"] = b""
    files[cell.manifest_path] = manifest.dumps().encode()
    files[f"{dist_info(name, version)}/METADATA"] = core_metadata(manifest, [], _recipes())
    wheel = write_wheel(folder, name, version, wheel_tag(cell), files)
    checks = ["linked", "loaded"]
    verified = [
        Verified(
            o.name, o.accelerators, "baseline", checks if o.gpu_arch else [*checks, "run on a CPU"]
        )
        for o in ops
    ]
    return _vouched_for(wheel, verified)


def too_large(folder, cell, revision=1, kernels="abc", **options):
    """Write a portable wheel whose GPU op has 0.6 MB for each letter, with a limit of 1 MB."""
    ops = [op("cpu_adam"), op("fused_adam", ["9.0"], accelerators=["cuda"])]
    small = OpenWheel.read(binary(folder, cell, revision, ops, **options))
    code = {
        f"{cell.package}.libs/lib{one}.so": b"\x7fELF" + random.Random(one).randbytes(600_000)
        for one in kernels
    }
    files = {name: data for name, data in small.files.items() if ".dist-info/" not in name} | code
    ops = [replace(one, libraries=list(code) if one.gpu_arch else []) for one in small.manifest.ops]
    manifest = replace(small.manifest, ops=ops, hashes=code_hashes(files))
    recipe = _recipes().portable.model_copy(update={"largest_file_mb": 1})
    limited = replace(_recipes(), portable=recipe)
    return _vouched_for(write_described(limited, manifest, files, small.files, folder), VERIFIED)


def _vouched_for(wheel, verified):
    record = replace(describe(wheel.name, wheel.read_bytes())[0], verified=verified)
    wheel.with_name(f"{wheel.name}.json").write_bytes(record.dumps())
    return wheel
