"""A wheel factory for DeepSpeed's C++ and CUDA ops. See docs/internals/architecture.md."""

__version__ = "0.3.0"
