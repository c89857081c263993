"""A shortcut: a torch/extension.h without the parts that take long to read, and that ops skip."""

from __future__ import annotations

import re

from .layout import OWN

NO_OPERATORS = "-DOPFACTORY_NO_OPERATORS"

_FROM_TORCH = re.compile(
    r"\b(?:at|torch)::\w+|\b(?:AT|TORCH)_\w+|[<\"](?:ATen|torch)/[\w/.]+|namespace\s+(?:at|torch)\b"
)
_NEEDS_NO_OPERATORS = re.compile(
    r"\w+::(Tensor|TensorOptions|ScalarType|typeMetaToScalarType|k?Half|k?BFloat16|kFloat(32)?|kCPU)"
    r"|TORCH_(CHECK|EXTENSION_NAME)|.torch/extension\.h"
)


def lean_headers(code: str) -> list[str]:
    """Return the flags that put a lean header in the place of torch/extension.h."""
    if "torch/extension.h" not in code:
        return []
    flags = [f"-I{OWN}/lean"]
    if all(map(_NEEDS_NO_OPERATORS.fullmatch, _FROM_TORCH.findall(code))):
        flags.append(NO_OPERATORS)
    return flags
