"""Points a release's ops at the stand-in for ATen in native/portable, in the place of torch."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from pathlib import Path

from ...ds_prebuilt_ops.spec.manifest import STABLE_NANOBIND, Manifest
from ...ds_prebuilt_ops.spec.names import PORTABLE_PACKAGE, PORTABLE_PYTHON, numbers
from ...provision.torch_headers import HEADER_ONLY
from ..extraction import Extension, SourceFile
from ..layout import LIBRARIES, OWN, SOURCE, TORCH_HEADERS, WHEELS, Layout
from .interface import Binding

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
        "c10/cuda/CUDAStream.h",
    ),
    "streams.h": ("c10/core/StreamGuard.h", "pybind11/functional.h"),
    "torch/headeronly/version.h": ("torch/version.h",),
}
_COMES_WITH_TORCH = ("-lc10", "-ltorch", "-lcudart", "-lcublas", "-lcurand")
_BY_TORCHS_VERSION = ("-D_GLIBCXX_USE_CXX11_ABI", "-DPYBIND11_")
"""The builders may have run on any torch. These and its C++ standard are for its headers."""
_STANDARD = "-std=c++20"
_LINK = (f"-Wl,--version-script={_STAND_IN}/exports.map",)


class StandIn(Binding):
    oldest_loader = "0.4.0"
    is_for_any_torch = True

    def prepare(self, layout: Layout, python_headers: dict[str, Path]) -> dict[str, Extension]:
        """Torch's other headers are on no search path, so code that needs one fails to compile."""
        for ours, names in _STOOD_IN_FOR.items():
            for name in names:
                layout.write(f"{_HEADERS}/{name}", f"#include <{ours}>\n".encode())
        for name in HEADER_ONLY:
            (layout.root / _HEADERS / name).symlink_to(layout.root / TORCH_HEADERS / name)
        return dict(_nanobind(layout, python, python_headers) for python in python_headers)

    def adapt(self, extension: Extension, layout: Layout) -> Extension:
        added = [_limited_api(PORTABLE_PYTHON), f"-DNB_BACKEND_MODULE={PORTABLE_PACKAGE}.backend"]
        ours = [f"{_STAND_IN}/stand_in.cpp"]
        folders = [path for path in extension.include_dirs if path.startswith((SOURCE, LIBRARIES))]
        folders += [_HEADERS, _STAND_IN, f"{_NANOBIND}/include"]
        libraries = [one for one in extension.link_flags if not one.startswith(_COMES_WITH_TORCH)]
        if extension.has_device_code:
            added.append("-DPORTABLE_GPU_OP")
            ours.append(f"{_STAND_IN}/gpu.cpp")
            folders.append(f"{layout.cuda_home}/include")
            libraries.append(f"{layout.cuda_home}/lib/libcudart_static.a")

        def adapted(source: SourceFile) -> SourceFile:
            more = ["-Xfatbin=-compress-all"] if source.path.endswith(".cu") else added
            kept = (flag for flag in source.flags if not flag.startswith(_BY_TORCHS_VERSION))
            flags = (_STANDARD if flag.startswith("-std=") else flag for flag in kept)
            return replace(source, flags=(*flags, *more))

        sources = (*extension.sources, *(SourceFile(path, (_STANDARD, "-O2")) for path in ours))
        return replace(
            extension,
            sources=tuple(map(adapted, sources)),
            include_dirs=tuple(folders),
            link_flags=(*libraries, *_LINK),
            links_openmp=False,
            shares_device_code=True,
        )

    def describe(self, manifest: Manifest, layout: Layout) -> Manifest:
        """What is true of one release moves under its name."""
        facts = {key: getattr(manifest, key) for key in ("source_sha256", "builders_fingerprint")}
        releases = {layout.stack.source.name: facts}
        return replace(manifest, releases=releases, source_sha256="", builders_fingerprint=None)

    def packages(self, manifest: Manifest) -> set[str]:
        has_gpu_op = any(op.gpu_arch for op in manifest.ops)
        return {"cuda-cudart-static", "libcurand-dev"} if has_gpu_op else set()

    def licences(self, layout: Layout) -> dict[str, bytes]:
        """nanobind carries this library, whose licence stands only at the top of its headers."""
        header = (layout.root / _ROBIN_MAP / "tsl/robin_map.h").read_bytes()
        return {"robin_map/LICENSE": b"".join(header.partition(b"*/\n")[:2])}

    def arrange(
        self, manifest: Manifest, files: dict[str, bytes]
    ) -> tuple[Manifest, dict[str, bytes]]:
        """Name each op's files by their contents, so that equal ones are in the wheel once."""
        moved = {
            path: _by_contents(path, files[path])
            for op in manifest.ops
            for path in op.files.values()
        }
        bundled = sorted(name for name in files if ".libs/" in name)
        ops = []
        for op in manifest.ops:
            own = b"".join(files[path] for path in op.files.values())
            # auditwheel has put each one's hash into its name, so no other text can be the same.
            linked = [name for name in bundled if Path(name).name.encode() in own]
            places = {name: moved[path] for name, path in op.files.items()}
            ops.append(replace(op, files=places, libraries=linked))
        return replace(manifest, ops=ops), {moved.get(name, name): files[name] for name in files}


def _nanobind(layout: Layout, python: str, headers: dict[str, Path]) -> tuple[str, Extension]:
    """Return nanobind's own code for one Python, which imports the one for itself."""
    flags = ["-std=c++17", "-Os", "-DNDEBUG", "-fvisibility=hidden", "-fno-strict-aliasing"]
    flags += ["-DNB_BUILD", "-DNB_BACKEND_NAME=backend"]
    tag = f"cpython-{python.replace('.', '')}-{layout.arch}-linux-gnu"
    if numbers(python) >= numbers(STABLE_NANOBIND):
        flags, tag = [*flags, _limited_api(STABLE_NANOBIND)], "abi3"
    sources = (f"{_NANOBIND}/src/{name}" for name in ("nb_backend.cpp", "nb_combined.cpp"))
    return f"{PORTABLE_PACKAGE}/backend.{tag}.so", Extension(
        name="nanobind",
        module="backend",
        builder="",
        accelerators=(),
        sources=tuple(SourceFile(path, tuple(flags)) for path in sources),
        include_dirs=(layout.include_dir(str(headers[python])), f"{_NANOBIND}/include", _ROBIN_MAP),
        link_flags=_LINK,
        links_openmp=False,
    )


def _by_contents(path: str, data: bytes) -> str:
    """It stays as deep as it was, since it finds bundled libraries by a relative path."""
    package, _, rest = path.split("/", 2)
    return f"{package}/{hashlib.sha256(data).hexdigest()[:12]}/{rest}"


def _limited_api(python: str) -> str:
    return "-DPy_LIMITED_API=0x{:02X}{:02X}0000".format(*numbers(python))
