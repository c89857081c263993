"""Which of this machine's GPUs a wheel is checked on."""

from __future__ import annotations

import os

from ..ds_prebuilt_ops.loading import gpu
from ..ds_prebuilt_ops.spec.manifest import Manifest

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def variables_for(manifest: Manifest) -> dict[str, str]:
    """Show a check only those of the user's GPUs that the wheel is for."""
    gpus, cuda = gpu.candidates(), manifest.target.cuda
    if not any(op.gpu_arch for op in manifest.ops):
        return {_VISIBLE: ""}
    own = [
        one
        for one in gpus
        if gpu.has_machine_code(manifest.gpu_arch, one, cuda) and one.has_driver_for(cuda)
    ]
    # Where an index leaves open which GPU is the user's, none may be taken.
    if own != gpus:
        is_certain = _VISIBLE not in os.environ or len(gpus) <= len(os.environ[_VISIBLE].split(","))
        return {_VISIBLE: ",".join(one.uuid for one in own if is_certain)}
    return {
        name: os.environ[name] for name in (_VISIBLE, "CUDA_DEVICE_ORDER") if name in os.environ
    }
