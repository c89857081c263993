"""The steps at which a binding shapes a project. Each does nothing, unless it is overridden."""

from __future__ import annotations

from pathlib import Path

from ...ds_prebuilt_ops.spec.manifest import Manifest
from ..extraction import Extension
from ..layout import Layout


class Binding:
    oldest_loader: str
    """Raise it when a wheel starts to rely on something that a later loader does."""
    is_for_any_torch: bool
    """Then the builders run without setup.py, which insists on nvcc for the CUDA accelerator. The
    torch at hand claims to be for the CUDA of each question."""

    def prepare(self, layout: Layout, python_headers: dict[str, Path]) -> dict[str, Extension]:
        """Write what the ops include. Return the libraries that all of them use, by path."""
        return {}

    def adapt(self, extension: Extension, layout: Layout) -> Extension:
        return extension

    def describe(self, manifest: Manifest, layout: Layout) -> Manifest:
        return manifest

    def packages(self, manifest: Manifest) -> set[str]:
        """Name the conda-forge packages whose code it puts into these ops."""
        return set()

    def licences(self, layout: Layout) -> dict[str, bytes]:
        return {}

    def arrange(
        self, manifest: Manifest, files: dict[str, bytes]
    ) -> tuple[Manifest, dict[str, bytes]]:
        """Give the audited files their places in the wheel."""
        return manifest, files
