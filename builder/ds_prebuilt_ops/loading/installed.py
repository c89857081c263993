"""The binary wheel that is installed in this environment."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

from ..errors import OpUnavailableError
from ..spec.manifest import Manifest, Op
from ..spec.names import BINARY, BINARY_PACKAGE, MANIFEST_PATH, REPAIR_COMMAND


@dataclass(frozen=True)
class InstalledWheel:
    root: Path
    """The folder that the manifest's paths start from."""
    manifest: Manifest

    @cached_property
    def runnable(self) -> list[str]:
        """The wheel's instruction sets that this CPU can run, from the lowest to the highest.

        The probe asks the processor itself. /proc/cpuinfo describes the host under an emulator.
        """
        try:
            probe = ctypes.CDLL(str(self.root / self.manifest.cpu_probe))
        except OSError as error:
            raise _damaged(error) from error
        names = self.manifest.instruction_sets
        return [name for name in names if probe.ds_prebuilt_ops_cpu_runs(name.encode())]

    def best_instruction_set(self, op: Op) -> str | None:
        return next((name for name in reversed(self.runnable) if name in op.files), None)

    def damaged_files(self) -> list[str]:
        def is_intact(path: Path, sha256: str) -> bool:
            return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256

        hashes = self.manifest.hashes
        return [name for name in hashes if not is_intact(self.root / name, hashes[name])]

    def open(self, op: Op, instruction_set: str) -> ModuleType:
        """Import one file of an op. torch must be imported already: it supplies the libraries."""
        path = self.root / op.files[instruction_set]
        spec = importlib.util.spec_from_file_location(op.module, path)
        assert spec
        assert spec.loader
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except ImportError as error:
            raise _damaged(error) from error
        return module


def find() -> InstalledWheel:
    spec = importlib.util.find_spec(BINARY_PACKAGE)
    if spec is None or spec.origin is None:
        raise OpUnavailableError(
            f"No binary wheel ({BINARY}) is installed. Install the one that fits: {REPAIR_COMMAND}"
        )
    root = Path(spec.origin).parent.parent
    try:
        return InstalledWheel(root, Manifest.loads((root / MANIFEST_PATH).read_bytes()))
    except OSError as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> OpUnavailableError:
    return OpUnavailableError(
        f"A file of {BINARY} does not load: {error}\nInstall it again: {REPAIR_COMMAND}"
    )
