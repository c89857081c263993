"""Rewrites DeepSpeed's compile and link flags into ones that hold on any machine."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ..cache import digest
from ..ds_prebuilt_ops.spec.names import numbers
from ..recipes import InstructionSet
from .extraction import Extension, SourceFile
from .layout import (
    LIBRARIES,
    NATIVE,
    OWN,
    PYTHON_HEADERS,
    RUNTIME,
    SITE,
    SOURCE,
    TORCH_LIBRARIES,
    Layout,
)
from .sources import own_code

# What DeepSpeed's builders choose by looking at the build machine's CPU.
SIMD_MACRO = r"__(?:AVX512|AVX256|NEON|SVE|RVV|SCALAR)__"
_HOST_FLAG = re.compile(rf"-m(?:arch|cpu|tune)=.*|-D{SIMD_MACRO}")
# Else gcc names its own headers by their real paths, which would then be in the cache's keys.
RELATIVE_HEADERS = ("-no-canonical-prefixes", "-fno-canonical-system-headers")


def has_simd_kernels(extension: Extension, layout: Layout) -> bool:
    """Whether the builder picks a SIMD macro and the op's code looks at it."""
    return any(
        any(map(_HOST_FLAG.fullmatch, source.flags))
        and re.search(SIMD_MACRO, own_code(source, extension, layout))
        for source in extension.sources
    )


def lacks_its_gpu_half(extension: Extension, layout: Layout) -> bool:
    """Whether the op has code for GPU jobs that its flags leave out.

    Built like that, the CPU optimizers of old releases skip a GPU job's step without a word.
    """
    return "cuda" in extension.accelerators and any(
        "-D__ENABLE_CUDA__" not in source.flags
        and "__ENABLE_CUDA__" in own_code(source, extension, layout)
        for source in extension.sources
        if not source.path.endswith(".cu")
    )


def gpu_arch(extension: Extension) -> list[str]:
    """Return what the op's -gencode flags ask for. A builder may drop architectures, or add PTX."""
    flags = " ".join(flag for source in extension.sources for flag in source.flags)
    codes = set(re.findall(r"code=(sm|compute)_(\d+)(\d)(a?)", flags))
    names = {
        f"{major}.{minor}{suffix}" + ("+PTX" if ("compute", major, minor, suffix) in codes else "")
        for _, major, minor, suffix in codes
    }
    return sorted(names, key=lambda name: (numbers(name), name))


def compile_flags(
    source: SourceFile, extension: Extension, layout: Layout, cpu: InstructionSet
) -> list[str]:
    flags = [flag for flag in source.flags if not _HOST_FLAG.fullmatch(flag)]
    includes = _includes(extension, layout)
    if source.path.endswith(".cu"):
        # torch quotes -fPIC for a shell, and names the host compiler by the CC it was given.
        flags = [flag.strip("'") for flag in flags]
        if "-ccbin" in flags:
            del flags[flags.index("-ccbin") : flags.index("-ccbin") + 2]
        host = ["-ccbin", layout.tool("g++"), f"-Xcompiler={','.join(RELATIVE_HEADERS)}"]
        return [*host, *reproducible_flags(source), *includes, *flags]
    picks_macro = any(flag.startswith("-D") and _HOST_FLAG.fullmatch(flag) for flag in source.flags)
    if not any(flag.startswith("-O") for flag in flags):
        flags.append("-O3")  # Some builders count on Python's own flags for that.
    # As a fix in the recipes, this would give published cells new inputs, and so a new revision.
    if "-laio" in extension.link_flags:
        flags.append(f"--include={OWN}/aio_wait.h")
    macro = [f"-D{cpu.macro}"] if picks_macro else []
    return [*RELATIVE_HEADERS, *includes, "-fPIC", *flags, *cpu.flags, *macro]


def link_flags(extension: Extension, layout: Layout) -> list[str]:
    """Name each library by its file, so that the op needs the very ones that torch has loaded."""
    names = [flag[2:] for flag in extension.link_flags if flag.startswith("-l")]
    names += ["gomp"] if extension.links_openmp else []
    others = [
        flag for flag in extension.link_flags if not flag.startswith(("-l", "-L", "-fopenmp"))
    ]
    return [
        *others,
        "-Wl,--as-needed",
        *(_library(name, layout) for name in dict.fromkeys(names)),
        # The oldest C++ runtime comes first. Only what it lacks is taken from the static one.
        "-nodefaultlibs",
        f"{RUNTIME}/libstdc++.so.6",
        "-l:libstdc++.a",
        *("-lm", "-lpthread", "-lrt", "-ldl", f"{RUNTIME}/libgcc_s.so.1", "-lgcc", "-lc"),
        "-Wl,--exclude-libs,ALL",
        # gcc 13's <iostream> names this and never calls it. The static library's definition
        # would bring a second std::cout along.
        "-Wl,--defsym,_ZSt21ios_base_library_initv=0",
    ]


def from_toolkit(extension: Extension, layout: Layout) -> set[str]:
    """Name the libraries, like ``libcurand``, that the op links and only the toolkit has."""
    paths = {layout.relative(str(path)): path.stem for path in layout.toolkit_libraries}
    return {paths[flag] for flag in link_flags(extension, layout) if flag in paths}


def reproducible_flags(source: SourceFile) -> list[str]:
    """nvcc derives symbol names from the source path, the clock and its PID. Fix all three."""
    return [
        f"-Xcudafe=--orig_src_path_name={source.path}",
        f"-Xcicc=--orig_src_path_name,{source.path}",
        f"-DOPFACTORY_MODULE_ID=module_{digest(source.path)[:12]}",
        *("-include", f"{NATIVE}/module_id.h"),
    ]


def _library(name: str, layout: Layout) -> str:
    found: Iterable[Path] = [
        *(Path(TORCH_LIBRARIES, soname) for soname in layout.stack.libraries),
        *layout.bundleable,
        *layout.toolkit_libraries,
    ]
    if layout.cuda_home:
        found = [*found, *sorted((layout.root / layout.cuda_home).glob("lib/stubs/*.so"))]
    # Some torch wheels rename their OpenMP runtime, as in libgomp-a34b3233.so.1.
    pattern = re.compile(rf"lib{re.escape(name)}(-[0-9a-f]{{8}})?\.so(\.\d+)*")
    return next(
        (layout.relative(str(path)) for path in found if pattern.fullmatch(path.name)), f"-l{name}"
    )


def _includes(extension: Extension, layout: Layout) -> list[str]:
    own = [path for path in extension.include_dirs if path.startswith(SOURCE)]
    system = [*(path for path in extension.include_dirs if path not in own), PYTHON_HEADERS]
    if layout.cuda_home and f"{layout.cuda_home}/include" in system:
        system.append(f"{layout.cuda_home}/include/cccl")
        site = layout.stack.torch.parent
        system += [f"{SITE}/{path.relative_to(site)}" for path in layout.stack.cuda_headers]
    if any(_library(flag[2:], layout).startswith(LIBRARIES) for flag in extension.link_flags):
        system.append(f"{LIBRARIES}/include")
    return [
        *(f"-I{path}" for path in own),
        *(word for path in system for word in ("-isystem", path)),
    ]
