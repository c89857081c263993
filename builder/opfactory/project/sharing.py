"""A shortcut: one object for all instruction sets, for a file that holds only bindings."""

from __future__ import annotations

import re

from .extraction import Extension, SourceFile
from .flags import SIMD_MACRO
from .layout import Layout
from .sources import own_files

_SIMD = re.compile(rf"{SIMD_MACRO}|\b__(AVX|SSE|FMA|F16C|ARM_)|intrin\.h|arm_\w+\.h")
_CLASS = re.compile(r"(?m)^\s*(class|struct)\s")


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
