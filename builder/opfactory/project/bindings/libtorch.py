"""Compiles the ops as DeepSpeed does, against one torch."""

from __future__ import annotations

from dataclasses import replace

from ...ds_prebuilt_ops.spec.environment import read_torch
from ...ds_prebuilt_ops.spec.manifest import Manifest
from ..layout import Layout
from .interface import Binding

_CHOOSES_BY_GPU = "0.3.0"
"""The oldest loader for a wheel that has an op once for each of several generations of GPU."""


class Libtorch(Binding):
    oldest_loader = "0.1.0"
    is_for_any_torch = False

    def describe(self, manifest: Manifest, layout: Layout) -> Manifest:
        """Add what only the downloads tell."""
        torch = read_torch(layout.stack.torch)
        target = replace(
            manifest.target,
            torch_git_version=torch.git_version,
            cxx11_abi=torch.cxx11_abi,
            torch_libraries=torch.libraries,
            deepspeed_fingerprint=layout.stack.source.fingerprint,
        )
        has_each_once = len({op.builder for op in manifest.ops}) == len(manifest.ops)
        loader = manifest.loader if has_each_once else _CHOOSES_BY_GPU
        return replace(manifest, cell=target, loader=loader)
