"""Decides how each object file of a project is compiled, as a step for compile_object.py."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from ..cache import digest
from ..recipes import InstructionSet
from . import flags
from .extraction import Extension, SourceFile
from .layout import NATIVE, OWN, Layout
from .object_cache import Keys
from .sources import includes_torch, own_code


@dataclass(frozen=True)
class Variant:
    """An instruction set, with its name."""

    name: str
    cpu: InstructionSet


class Objects:
    def __init__(self, layout: Layout, keys: Keys, baseline: Variant) -> None:
        self.baseline = baseline
        self._layout = layout
        self._keys = keys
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

    def of_code_apart(self, symbol: str, register: str) -> str:
        command = [self._layout.tool("g++"), *flags.RELATIVE_HEADERS, "-O2", "-fPIC"]
        command += [f"-I{self._layout.cuda_home}/include", f"-DCODE={symbol}"]
        command += [f"-DREGISTER={register}", "-c", f"{OWN}/code_apart.cpp"]
        return self._step(command, "code_apart.cpp", self._keys.gcc, name=symbol)

    def _object(self, source: SourceFile, extension: Extension, variant: Variant) -> str:
        layout, filename = self._layout, PurePosixPath(source.path).name
        if source.path.startswith(f"{OWN}/"):  # It has no vector code, so one object serves all.
            variant = self.baseline
        own = [*flags.compile_flags(source, extension, layout, variant.cpu), "-c", source.path]
        command = [layout.compiler(source.path), *own]
        if source.path.endswith(".cu"):
            return self._step(command, filename, self._keys.nvcc, name=command, weight=2)
        code = own_code(source, extension, layout)
        # Without the flags: ops and accelerators differ in macros that most files never read.
        name = [code, variant.name, self._keys.torch, layout.stack.headers.name]
        label = f"{filename} {variant.name}"
        return self._step(command, label, self._keys.gcc, name, weight=int(includes_torch(code)))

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
