"""The binary wheels that are installed in this environment."""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import ModuleType

from ..errors import OpUnavailableError
from ..spec.environment import package_folder
from ..spec.manifest import EXCERPT, Manifest, Op
from ..spec.names import SUPPLEMENT_PACKAGE
from .sources import sha256_of


@dataclass(frozen=True, eq=False)
class InstalledWheel:
    """Its files, and which of them this CPU can run."""

    root: Path
    """The folder that the manifest's paths start from."""
    manifest: Manifest
    _intact: set[str] = field(default_factory=set)

    @cached_property
    def probe(self) -> ctypes.CDLL:
        return self._library(self.manifest.cpu_probe)

    @cached_property
    def runnable(self) -> list[str]:
        """The wheel's instruction sets that this CPU can run, from the lowest to the highest.

        The probe asks the processor itself. /proc/cpuinfo describes the host under an emulator.
        """
        names = self.manifest.instruction_sets
        return [name for name in names if self.probe.ds_prebuilt_ops_cpu_runs(name.encode())]

    def best_instruction_set(self, op: Op) -> str | None:
        return next((name for name in reversed(self.runnable) if name in op.files), None)

    def root_of(self, name: str) -> Path:
        """A supplement is another distribution, so it may be in another folder of ``sys.path``."""
        if name.startswith(SUPPLEMENT_PACKAGE) and not (self.root / name).exists():
            folder = package_folder(name.partition("/")[0])
            return folder.parent if folder else self.root
        return self.root

    def damaged_files(self) -> list[str]:
        return [name for name in self.manifest.hashes if not self._is_intact(name)]

    def check(self, op: Op, instruction_set: str) -> None:
        """Raise if any file is damaged that loading this op would read."""
        imported = (".py", *importlib.machinery.EXTENSION_SUFFIXES[:2])  # By this Python.
        shared = [name for name in self.manifest.hashes if name.endswith(imported)]
        for name in (*shared, *op.libraries, op.files[instruction_set]):
            self._checked(name)

    def open(self, op: Op, instruction_set: str) -> ModuleType:
        """Import one file of an op. torch must be imported already: it supplies the libraries."""
        self.check(op, instruction_set)
        if self.manifest.target.is_portable:
            from . import openmp

            openmp.expose()
        for name in op.libraries:  # The op would not find those that are in a supplement.
            self._library(name)
        return self.import_file(op.module, op.files[instruction_set])

    def import_file(self, module_name: str, name: str) -> ModuleType:
        spec = importlib.util.spec_from_file_location(module_name, self._checked(name))
        assert spec
        assert spec.loader
        try:
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            # Some modules put themselves there. Python empties those at exit, before the
            # optimizers' destructors have called them.
            if sys.modules.get(module_name) is module:
                del sys.modules[module_name]
        except ImportError as error:
            raise _damaged(error) from error
        return module

    def _library(self, name: str) -> ctypes.CDLL:
        try:
            return ctypes.CDLL(str(self._checked(name)))
        except OSError as error:
            raise _damaged(error) from error

    def _checked(self, name: str) -> Path:
        """A cut file would end the process with SIGBUS, and a flipped bit would go unnoticed."""
        path = self.root_of(name) / name
        if not self._is_intact(name):
            raise _damaged(f"{path} is missing, or does not match its hash")
        return path

    def _is_intact(self, name: str) -> bool:
        hashes = self.manifest.hashes
        if name in hashes and name not in self._intact:
            if sha256_of(self.root_of(name) / name) != hashes[name]:
                return False
            self._intact.add(name)
        return True


def find_in(package: str, release: str | None = None) -> InstalledWheel | None:
    """With a ``release``, its manifest is only the excerpt for that one, if the wheel has such."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent
    manifest = folder / EXCERPT.format(release)
    manifest = manifest if release and manifest.exists() else folder / "manifest.json"
    try:
        return InstalledWheel(folder.parent, Manifest.loads(manifest.read_bytes()))
    except OSError as error:
        raise _damaged(error) from error


def _damaged(error: Exception | str) -> OpUnavailableError:
    from . import refusals

    return refusals.damaged(error)
