"""Checks a wheel from its files alone, then in a clean environment with no toolchain."""

from .imports import check_imports
from .stage import verify
from .wheel import OpenWheel, VerificationError

__all__ = ["OpenWheel", "VerificationError", "check_imports", "verify"]
