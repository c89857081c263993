"""A wheel factory for DeepSpeed's C++ and CUDA ops. See docs/internals/architecture.md."""

import sys

from . import moved

__version__ = "0.2.0"

sys.meta_path.append(moved.Finder)
