"""Ways to compile less, none of which changes what an op computes or exports.

Nearly all of a file's compile time goes to torch's headers. So these read fewer of them, or
read them less often. What does not compile like that is compiled the plain way.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..cache import digest
from .extraction import Extension, SourceFile
from .flags import SIMD_MACRO
from .layout import NATIVE, SITE, Layout
from .sources import includes_torch, own_code, own_files

NO_OPERATORS = "-DOPFACTORY_NO_OPERATORS"

PYTHON = re.compile(r"\bpy::|pybind11|PYBIND11|\b_?Py[A-Z_]|\bPython\.h|\bTHP[A-Z]")
_FROM_TORCH = re.compile(
    r"\b(?:at|torch)::\w+|\b(?:AT|TORCH)_\w+|[<\"](?:ATen|torch)/[\w/.]+|namespace\s+(?:at|torch)\b"
)
_NEEDS_NO_OPERATORS = re.compile(
    r"\w+::(Tensor|TensorOptions|ScalarType|typeMetaToScalarType|k?Half|k?BFloat16|kFloat(32)?|kCPU)"
    r"|TORCH_(CHECK|EXTENSION_NAME)|.torch/extension\.h"
)
_SIMD = re.compile(rf"{SIMD_MACRO}|\b__(AVX|SSE|FMA|F16C|ARM_)|intrin\.h|arm_\w+\.h")
_CLASS = re.compile(r"(?m)^\s*(class|struct)\s")
_CUDA_MACRO = re.compile(r"-D(__ENABLE_CUDA__|BF16_AVAILABLE|VERSION_GE_1_\d)")
_CUDA_HEADER = re.compile(r"(?mi)^\s*#\s*include\s*[<\"][^>\"]*(\bcu|nv|nccl|thrust)|__has_include")
_CUDA_FOLDERS = ("toolchain/cuda/", f"{SITE}/nvidia/")
_GUARD = re.compile(r"(?m)^\s*#\s*(pragma\s+once|ifndef\s+(\w+)\s*#\s*define\s+\2\b)")


def lean_headers(code: str) -> list[str]:
    """Return the flags that put a lean header in the place of torch/extension.h."""
    if "torch/extension.h" not in code:
        return []
    flags = [f"-I{NATIVE}/{'lean' if PYTHON.search(code) else 'lean-no-python'}"]
    if all(map(_NEEDS_NO_OPERATORS.fullmatch, _FROM_TORCH.findall(code))):
        flags.append(NO_OPERATORS)
    return flags


def without_unused_cuda(flags: list[str], code: str) -> list[str]:
    """Drop the CUDA macros and header folders that a C++ file never names.

    Both accelerators then ask for the same object, which is compiled once.
    """
    kept = [flag for flag in flags if not _CUDA_MACRO.fullmatch(flag) or flag[2:] in code]
    if _CUDA_HEADER.search(code):
        return kept
    folders = [at for at, flag in enumerate(kept) if flag.startswith(_CUDA_FOLDERS)]
    return [flag for at, flag in enumerate(kept) if at not in folders and at + 1 not in folders]


def is_only_bindings(source: SourceFile, extension: Extension, layout: Layout) -> bool:
    """Whether a file leaves the kernels to others, so that one object serves every instruction set.

    It may not bind a class whose layout or inline methods could depend on the set.
    """
    text, *headers = own_files(source, extension, layout).values()
    binds_classes = any("class_<" in code for code in (text, *headers))
    has_simd_classes = any(_SIMD.search(code) and _CLASS.search(code) for code in headers)
    return (
        len(extension.sources) > 1
        and "PYBIND11_MODULE" in text
        and not _SIMD.search(text)
        and not (binds_classes and has_simd_classes)
    )


def is_free_of_simd(source: SourceFile, extension: Extension, layout: Layout) -> bool:
    """Whether neither a file nor its headers ask which instruction set they are compiled for."""
    return not _SIMD.search(own_code(source, extension, layout))


def mergeable(
    sources: Sequence[SourceFile], extension: Extension, layout: Layout
) -> list[SourceFile]:
    """Return the C++ files that each read torch's headers. The others are quick as they are."""
    found = [
        source
        for source in sources
        if source.path.endswith(".cpp") and includes_torch(own_code(source, extension, layout))
    ]
    return found if found[1:] and len({source.flags for source in found}) == 1 else []


def merge(sources: Sequence[SourceFile], extension: Extension, layout: Layout) -> str:
    """Write a file that includes all of these, and return its path."""
    for source in sources:
        for header, text in list(own_files(source, extension, layout).items())[1:]:
            if not _GUARD.search(text) and header.is_relative_to(layout.root):
                with header.open("a") as file:  # At the end, so that no line's number changes.
                    file.write("\n#pragma once\n")
    text = "".join(f'#include "{source.path}"\n' for source in sources)
    path = f"{extension.name}-merged-{digest(text)[:8]}.cpp"
    layout.write(path, text.encode())
    return path
