"""Wheels that an earlier factory built wrongly. recipes/faults.yaml has the same list."""

from __future__ import annotations

from typing import NamedTuple

from .manifest import Manifest
from .names import numbers


class Fault(NamedTuple):
    factory: str
    """The major and the minor version of the opfactory that built them."""
    wheels: str
    ops: str
    problem: str


FAULTS = (
    Fault(
        "0.1",
        "exact",
        "cpu_adagrad cpu_adam fused_adam",
        "on the CPU, results can differ in their last bits from those of DeepSpeed's own build",
    ),
    Fault(
        "0.2",
        "portable",
        "async_io cpu_adagrad cpu_adam cpu_lion deepspeed_shm_comm fused_adam fused_lamb "
        "fused_lion pin_memory quantizer utils",
        "a signal can interrupt a call halfway, which can lose data or hang the job",
    ),
)


def of(manifest: Manifest, op: str) -> str:
    """Say what is known to be wrong with an op of this wheel, if anything is."""
    factory = numbers(str(manifest.inputs.get("factory", "0.1")))[:2]  # 0.1.0 wrote no version.
    return "; ".join(
        fault.problem
        for fault in FAULTS
        if (factory, manifest.target.kind) == (numbers(fault.factory), fault.wheels)
        if op in fault.ops.split()
    )
