"""Points a release's ops at the stand-in for ATen in own/portable, in the place of torch."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from .. import scripts
from ..ds_prebuilt_ops.spec.names import PORTABLE_PACKAGE, PORTABLE_PYTHON, numbers
from ..job import Job
from ..provision import portable
from .extraction import Extension, SourceFile
from .layout import OWN, SOURCE, WHEELS, Layout

_STAND_IN = f"{OWN}/portable"
_HEADERS = f"{_STAND_IN}/include"
_NANOBIND = f"{WHEELS}/nanobind"
_ROBIN_MAP = f"{_NANOBIND}/ext/robin_map/include"
_STOOD_IN_FOR = (
    "ATen/ATen.h",
    "ATen/FunctionalTensorWrapper.h",
    "pybind11/pybind11.h",
    "torch/extension.h",
)
_FROM_TORCH = ("ATen/dlpack.h", "torch/headeronly")
_OF_TORCH = ("-lc10", "-ltorch")
_LINK = (f"-Wl,--version-script={_STAND_IN}/exports.map",)


def write_headers(layout: Layout) -> None:
    """Torch's other headers are on no search path, so code that needs one fails to compile."""
    for name in _STOOD_IN_FOR:
        layout.write(f"{_HEADERS}/{name}", b"#include <extension.h>\n")
    for name in _FROM_TORCH:
        (layout.root / _HEADERS / name).symlink_to(layout.stack.torch / "include" / name)


def adapt(extension: Extension) -> Extension:
    added = (_limited_api(PORTABLE_PYTHON), f"-DNB_BACKEND_MODULE={PORTABLE_PACKAGE}.backend")
    theirs = [replace(source, flags=(*source.flags, *added)) for source in extension.sources]
    ours = [
        SourceFile(f"{_STAND_IN}/{name}", ("-std=c++20", "-O2", *added))
        for name in ("gil.cpp", "tensor.cpp")
    ]
    folders = [path for path in extension.include_dirs if path.startswith(SOURCE)]
    libraries = [flag for flag in extension.link_flags if not flag.startswith(_OF_TORCH)]
    return replace(
        extension,
        sources=(*theirs, *ours),
        include_dirs=(*folders, _HEADERS, _STAND_IN, f"{_NANOBIND}/include"),
        link_flags=(*libraries, *_LINK),
        links_openmp=False,
    )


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
