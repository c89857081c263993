"""nvcc's flags for GPU architectures, where DeepSpeed's builders cannot be left to write them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..ds_prebuilt_ops.spec.names import numbers


def flags_for(gpu_arch: Sequence[str]) -> Iterator[str]:
    for name in gpu_arch:
        number = name.removesuffix("+PTX").replace(".", "")
        for kind in ("sm", "compute") if name.endswith("+PTX") else ("sm",):
            yield f"-gencode=arch=compute_{number},code={kind}_{number}"


def up_to(newest: str, gpu_arch: Sequence[str]) -> list[str]:
    """For a builder that misreads any later architecture, ``newest`` stands for those too."""
    later = _from(newest, gpu_arch)
    return [name for name in gpu_arch if name not in later] + ([newest] if later else [])


def restore(newest: str, gpu_arch: Sequence[str], flags: Sequence[str]) -> list[str]:
    """Undo ``up_to`` in the flags that the builder gave."""
    later = list(flags_for(_from(newest, gpu_arch)))
    replaced = dict.fromkeys(flags_for([newest]), later) if later else {}
    return [new for flag in flags for new in replaced.get(flag, [flag])]


def _from(first: str, gpu_arch: Sequence[str]) -> list[str]:
    return [name for name in gpu_arch if first and numbers(name) >= numbers(first)]
