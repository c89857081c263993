"""nvcc's flags for GPU architectures, where DeepSpeed's builders cannot be left to write them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence


def flags_for(gpu_arch: Sequence[str]) -> Iterator[str]:
    for name in gpu_arch:
        number = name.removesuffix("+PTX").replace(".", "")
        for kind in ("sm", "compute") if name.endswith("+PTX") else ("sm",):
            yield f"-gencode=arch=compute_{number},code={kind}_{number}"


def restore(told: Mapping[str, Sequence[str]], flags: Sequence[str]) -> list[str]:
    """In a builder's flags, give each architecture's place to those that it stood for."""
    flags = list(flags)
    for name, real in told.items():
        start = next(flags_for([name])).partition(",")[0] + ","
        others = [flag for flag in flags if not flag.startswith(start)]
        if others != flags and list(real) != [name]:
            flags = [*others, *flags_for(real)]
    return flags


def companions(needed: Mapping[str, str], flags: Sequence[str]) -> list[str]:
    """Return the flags for each architecture that must come with one of those in ``flags``."""
    wanted = [other for name, other in needed.items() if next(flags_for([name])) in flags]
    return [flag for flag in flags_for(wanted) if flag not in flags]
