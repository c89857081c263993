"""Points a release's ops at the stand-in for ATen in own/portable, in the place of torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from .. import scripts
from ..cache import digest
from ..ds_prebuilt_ops.spec.names import PORTABLE_PACKAGE, PORTABLE_PYTHON, numbers
from ..job import Job
from ..provision import portable
from ..recipes import Fix
from . import gencode, sources
from .extraction import Extension, SourceFile
from .layout import OWN, SOURCE, WHEELS, Layout

_STAND_IN = f"{OWN}/portable"
_HEADERS = f"{_STAND_IN}/include"
_NANOBIND = f"{WHEELS}/nanobind"
_ROBIN_MAP = f"{_NANOBIND}/ext/robin_map/include"
_STOOD_IN_FOR = {
    "extension.h": (
        "ATen/ATen.h",
        "ATen/FunctionalTensorWrapper.h",
        "ATen/TensorUtils.h",
        "pybind11/pybind11.h",
        "torch/extension.h",
    ),
    "gpu.h": (
        "ATen/AccumulateType.h",
        "ATen/cuda/CUDAContext.h",
        "ATen/cuda/Exceptions.h",
        "ATen/cuda/detail/IndexUtils.cuh",
        "c10/cuda/CUDAGuard.h",
    ),
    "torch/headeronly/version.h": ("torch/version.h",),
}
_FROM_TORCH = ("ATen/dlpack.h", "torch/headeronly")
_COMES_WITH_TORCH = ("-lc10", "-ltorch", "-lcudart", "-lcurand")
_LINK = (f"-Wl,--version-script={_STAND_IN}/exports.map",)
_APART = "/quant_reduce.cu"
"""Its device code is most of the quantizer's, and changes less often than the rest. As a library
of its own, it is in the wheel once for all the versions that share it."""
FROM_TOOLKIT = ("cuda-cudart-static", "libcurand-dev")
"""The conda-forge packages that have code in the GPU ops."""
KEYS = f"{PORTABLE_PACKAGE}/keys.json"
"""In a part's wheel: the key of each op that the release has, by builder."""


def write_headers(layout: Layout) -> None:
    """Torch's other headers are on no search path, so code that needs one fails to compile."""
    for ours, names in _STOOD_IN_FOR.items():
        for name in names:
            layout.write(f"{_HEADERS}/{name}", f"#include <{ours}>\n".encode())
    for name in _FROM_TORCH:
        (layout.root / _HEADERS / name).symlink_to(layout.stack.torch / "include" / name)


def adapt(extension: Extension, layout: Layout, gpu_arch: Sequence[str]) -> Extension:
    added = [_limited_api(PORTABLE_PYTHON), f"-DNB_BACKEND_MODULE={PORTABLE_PACKAGE}.backend"]
    names = ["gil.cpp", "tensor.cpp"]
    folders = [path for path in extension.include_dirs if path.startswith(SOURCE)]
    folders += [_HEADERS, _STAND_IN, f"{_NANOBIND}/include"]
    libraries = [flag for flag in extension.link_flags if not flag.startswith(_COMES_WITH_TORCH)]
    if any(source.path.endswith(".cu") for source in extension.sources):
        added.append("-DPORTABLE_GPU_OP")
        names.append("gpu.cpp")
        folders.append(f"{layout.cuda_home}/include")
        libraries.append(f"{layout.cuda_home}/lib/libcudart_static.a")

    def adapted(source: SourceFile) -> SourceFile:
        if not source.path.endswith(".cu"):
            return replace(source, flags=(*source.flags, *added))
        flags = [flag for flag in source.flags if not flag.startswith("-gencode")]
        flags += [*gencode.flags_for(gpu_arch), "-Xfatbin=-compress-all"]
        return replace(source, flags=tuple(flags))

    apart = next((source.path for source in extension.sources if source.path.endswith(_APART)), "")
    paths = [f"{_STAND_IN}/{name}" for name in names]
    paths += [f"{OWN}/code_apart.cpp"] if apart else []
    ours = [SourceFile(path, ("-std=c++20", "-O2")) for path in paths]
    return replace(
        extension,
        sources=tuple(map(adapted, (*extension.sources, *ours))),
        include_dirs=tuple(folders),
        link_flags=(*libraries, *_LINK),
        links_openmp=False,
        apart=apart,
    )


def key(extension: Extension, layout: Layout, fix: Fix) -> str:
    """Releases in which an op has the same key have the same version of it."""
    read = [sources.hashes(extension, layout), sources.absent(extension, layout)]
    return digest([asdict(extension), read, fix.instruction_sets])


def backends(job: Job, layout: Layout) -> dict[str, Extension]:
    """Return nanobind's own code, by its path in the wheel. Python imports the one for itself.

    That code has a stable ABI only from the last of these Pythons on.
    """
    found = {}
    headers = portable.backend_headers(job, layout.arch)
    for python, folder in headers.items():
        flags = ["-std=c++17", "-Os", "-DNDEBUG", "-fvisibility=hidden", "-fno-strict-aliasing"]
        flags += ["-DNB_BUILD", "-DNB_BACKEND_NAME=backend"]
        tag = f"cpython-{python.replace('.', '')}-{layout.arch}-linux-gnu"
        if python == max(headers, key=numbers):
            flags, tag = [*flags, _limited_api(python)], "abi3"
        sources = (f"{_NANOBIND}/src/{name}" for name in ("nb_backend.cpp", "nb_combined.cpp"))
        found[f"{PORTABLE_PACKAGE}/backend.{tag}.so"] = Extension(
            name="nanobind",
            module="backend",
            builder="",
            accelerators=(),
            sources=tuple(SourceFile(path, tuple(flags)) for path in sources),
            include_dirs=(layout.include_dir(str(folder)), f"{_NANOBIND}/include", _ROBIN_MAP),
            link_flags=_LINK,
            links_openmp=False,
        )
    return found


def bridge() -> dict[str, bytes]:
    source = Path(scripts.__file__).with_name("portable_bridge.py")
    return {f"{PORTABLE_PACKAGE}/bridge.py": source.read_bytes()}


def licences(layout: Layout) -> dict[str, bytes]:
    """nanobind carries this library, whose licence stands only at the top of its headers."""
    header = (layout.root / _ROBIN_MAP / "tsl/robin_map.h").read_bytes()
    return {"robin_map/LICENSE": b"".join(header.partition(b"*/\n")[:2])}


def _limited_api(python: str) -> str:
    return "-DPy_LIMITED_API=0x{:02X}{:02X}0000".format(*numbers(python))
