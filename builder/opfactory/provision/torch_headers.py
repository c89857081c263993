"""The few headers of torch's that a portable op is compiled with, without the rest of torch."""

from __future__ import annotations

from ..job import Job
from . import conda
from .pinned import Download

HEADER_ONLY = ("ATen/dlpack.h", "torch/headeronly")


def install(job: Job, version: str) -> Download:
    """They are the same for every machine type, so one package serves all."""
    spec, kept = f"libtorch =={version} cpu_generic*", [f"include/{name}" for name in HEADER_ONLY]
    return conda.install(job, "torch headers", [spec], "x86_64", only=kept)
