"""The names and version scheme of the distributions."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from .flavour import CPU, Flavour

LOADER = "ds-prebuilt-ops"
LOCKED = "ds-prebuilt-ops-locked"
BINARY = "ds-prebuilt-ops-bin"
BINARY_PACKAGE = "ds_prebuilt_ops_bin"
MANIFEST_PATH = f"{BINARY_PACKAGE}/manifest.json"
PORTABLE = "ds-prebuilt-ops-portable"
PORTABLE_PACKAGE = "ds_prebuilt_ops_portable"
PORTABLE_MANIFEST_PATH = f"{PORTABLE_PACKAGE}/manifest.json"
SUPPLEMENT = "ds-prebuilt-ops-supplement"
SUPPLEMENT_PACKAGE = "ds_prebuilt_ops_supplement"
"""With a number, these name a wheel of device code for which the portable one has no room."""
ANY = "any"
"""A portable wheel's DeepSpeed, Python and torch."""
PORTABLE_PYTHON, PORTABLE_TORCH = "3.10", "2.1"
"""The oldest that a portable wheel fits."""
REPAIR_COMMAND = "ds-prebuilt-ops install"
REBUILD = f"raise `revision`, run `opfactory build --matrix`, and then: {REPAIR_COMMAND}"
BUILD_COMMAND = "opfactory install"
PERSONAL = 0
"""The revision of a wheel that has code for only one person's GPUs. No index offers it."""
CELL_LINE = "Built for: "
"""Starts the line of a binary's description that holds its cell, as JSON."""
RELEASES_LINE = "DeepSpeed releases: "
"""The same for the releases that a portable wheel was built from, with spaces between."""

MACHINES = ("x86_64", "aarch64")
MACHINE_NAMES = {
    "x86_64": "x86_64",
    "x86-64": "x86_64",
    "amd64": "x86_64",
    "x64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
}

_VERSION = (
    r"1\+ds\.(?P<deepspeed>.+?)(?:\.fork\.x(?P<fork>[0-9a-f]+))?"
    r"\.torch\.(?P<torch>.+?)(?:\.build\.x(?P<build>[0-9a-f]+))?"
    r"\.(?:cpu|cu\.(?P<cuda>\d{2,}))\.(?P<revision>\d+)"
)


def supplement_name(number: int) -> str:
    return f"{SUPPLEMENT}-{number}"


def flavour(cuda: str) -> str:
    """Return PyTorch's name for a CUDA version: ``cu128`` for ``12.8``, ``cpu`` for ``cpu``."""
    return Flavour(cuda).tag


@dataclass(frozen=True)
class BinaryVersion:
    """A binary's version, such as ``1+ds.0.20.3.torch.2.14.1.cu.130.2``.

    ``fork`` and ``build`` abbreviate the fingerprints of an unreleased DeepSpeed and torch.
    They are written after an ``x``, or a hash of digits alone would lose its leading zeros.
    A portable wheel's version is its revision alone.
    """

    deepspeed: str
    torch: str
    cuda: str
    revision: int
    fork: str = ""
    build: str = ""

    def __str__(self) -> str:
        if self.torch == ANY:
            return str(self.revision)
        fork = f".fork.x{self.fork}" if self.fork else ""
        build = f".build.x{self.build}" if self.build else ""
        cuda = flavour(self.cuda).replace("cu", "cu.")
        return f"1+ds.{self.deepspeed}{fork}.torch.{self.torch}{build}.{cuda}.{self.revision}"

    @classmethod
    def parse(cls, text: str) -> BinaryVersion | None:
        match = re.fullmatch(_VERSION, text)
        if match is None:
            return None
        cuda = match["cuda"]
        return cls(
            deepspeed=match["deepspeed"],
            torch=match["torch"],
            cuda=f"{cuda[:-1]}.{cuda[-1]}" if cuda else CPU,
            revision=int(match["revision"]),
            fork=match["fork"] or "",
            build=match["build"] or "",
        )


@functools.cache
def numbers(version: str) -> tuple[int, ...]:
    """Return the numbers in a version, for sorting."""
    return tuple(int(number) for number in re.findall(r"\d+", version))
