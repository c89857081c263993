"""Decides how each object file of a project is compiled, as a step for compile_object.py."""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from ..cache import digest
from ..recipes import InstructionSet
from . import flags
from .extraction import Extension, SourceFile
from .layout import NATIVE, OWN, SOURCE, Layout
from .object_cache import Keys
from .sources import includes_torch, names_in, own_code, search_folders


@dataclass(frozen=True)
class Variant:
    """An instruction set, with its name."""

    name: str
    cpu: InstructionSet


class Objects:
    def __init__(self, layout: Layout, keys: Keys) -> None:
        self._layout = layout
        self._keys = keys
        self._names_in = functools.cache(names_in)
        self.weights: dict[str, int] = {}
        """Each object, with a number that grows with the time that it takes."""

    def of_op(self, extension: Extension, variant: Variant) -> list[str]:
        return [self._object(source, extension, variant) for source in extension.sources]

    def of_cpu_probe(self) -> list[str]:
        command = [self._layout.tool("gcc"), *flags.RELATIVE_HEADERS, "-O2", "-fPIC", "-c"]
        return [
            self._step([*command, path], PurePosixPath(path).name, self._keys.gcc, name=path)
            for path in (f"{NATIVE}/cpu_probe.c", f"{OWN}/crash_report.c")
        ]

    def _object(self, source: SourceFile, extension: Extension, variant: Variant) -> str:
        layout, filename = self._layout, PurePosixPath(source.path).name
        code = own_code(source, extension, layout)
        own = [*flags.compile_flags(source, extension, layout, variant.cpu), "-c", source.path]
        compiler, has_torch = layout.compiler(source.path), includes_torch(code)
        if source.path.endswith(".cu"):
            key = self._nvcc_key(source, extension, has_torch)
            return self._step([compiler, *own], filename, key, name=[own, code], weight=2)
        # Without the flags: ops and accelerators differ in macros that most files never read.
        name = [code, variant.name, self._keys.torch, layout.stack.headers.name]
        label = f"{filename} {variant.name}"
        command = [compiler, *own]
        return self._step(command, label, self._keys.gcc, name, weight=1 if has_torch else 0)

    def _nvcc_key(self, source: SourceFile, extension: Extension, has_torch: bool) -> str:
        """For nvcc, ccache looks only at the files that were read last time.

        A new header could hide one of those, so the key names all that the search could find.
        """
        folders = search_folders(source, extension, self._layout)
        folders.add(self._layout.root / NATIVE)
        if has_torch:
            torchs = (path for path in extension.include_dirs if not path.startswith(SOURCE))
            folders |= {self._layout.root / path for path in torchs if "toolchain/cuda" not in path}
        names = sorted(map(self._names_in, folders))
        return digest([self._keys.for_nvcc(has_torch), names])

    def _step(self, command: list[str], label: str, key: str, name: object, weight: int = 0) -> str:
        """Add a step, unless another op has asked for that object.

        Steps with the same ``name`` may well give the same object, so they take turns.
        """
        stem = re.sub(r"[^A-Za-z0-9_]", "_", PurePosixPath(command[-1]).stem)
        output = f"obj/{stem}-{digest(command)[:12]}.o"
        if output not in self.weights:
            self.weights[output] = weight
            step = {"output": output, "command": command, "label": label, "key": key}
            step["name"] = digest([key, name])
            self._layout.write(f"{output}.json", json.dumps(step, indent=1).encode())
        return output
