"""What a build of torch is for: the CPU, a CUDA version, or another backend."""

from __future__ import annotations

CPU = "cpu"


class Flavour(str):
    """``cpu``, a CUDA version such as ``12.8``, or another backend's name such as ``rocm 6.4``.

    Matrices, manifests and JSON output hold it under the key ``cuda``.
    """

    @property
    def is_cpu(self) -> bool:
        return self == CPU

    @property
    def is_cuda(self) -> bool:
        return self[:1].isdigit()

    @property
    def is_other(self) -> bool:
        """Whether it is another backend's, which gets only the portable wheel's host ops."""
        return not (self.is_cpu or self.is_cuda)

    @property
    def accelerators(self) -> list[str]:
        """Those of DeepSpeed that a wheel serves. The CPU's is for nodes without a GPU too."""
        return ["cuda", "cpu"] if self.is_cuda else ["cpu"]

    @property
    def tag(self) -> str:
        """As PyTorch writes it after a version's plus sign: ``cu128``, or ``cpu``."""
        return str(self) if self.is_cpu else "cu" + self.replace(".", "")

    @property
    def label(self) -> str:
        return f"CUDA {self}" if self.is_cuda else str(self)
