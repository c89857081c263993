"""Decides how each object file of a project is compiled, as a step for compile_object.py."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ..cache import digest
from ..recipes import InstructionSet, Shortcut
from . import flags, lean, shared_pybind, shortcuts
from .extraction import Extension, SourceFile
from .layout import NATIVE, Layout
from .object_cache import Keys
from .sources import includes_torch, own_code

# gcc would spend a tenth of its time collecting garbage, to stay far below a compile's 2 GB.
_SELDOM_COLLECT = "--param=ggc-min-heapsize=1000000"


@dataclass(frozen=True)
class Variant:
    """An instruction set, with its name."""

    name: str
    cpu: InstructionSet


class Objects:
    def __init__(self, layout: Layout, keys: Keys, baseline: Variant, shares_pybind: bool) -> None:
        self._layout = layout
        self._keys = keys
        self._baseline = baseline
        self._shares_pybind = shares_pybind
        self.weights: dict[str, int] = {}
        """Each object, with a number that grows with the time that it takes."""
        self.pybind: dict[str, str] = {}
        """For each object that leaves pybind11's own code out, the object that has it."""

    def of_op(
        self, extension: Extension, shortcut: Shortcut, variants: Sequence[Variant]
    ) -> dict[str, list[str]]:
        """Return the objects to link for each variant."""
        layout, sources, apart = self._layout, [], []
        for source in extension.sources:
            if parts := shortcut.lean and self._split(source, extension, bool(variants[1:])):
                apart.append(self._object([parts[0]], extension, shortcut, self._baseline))
            sources.append(parts[1] if parts else source)
        common = [
            source
            for source in sources
            if len(variants) == 1
            or shortcuts.is_only_bindings(source, extension, layout)
            or shortcuts.is_free_of_simd(source, extension, layout)
        ]

        def compiled(files: list[SourceFile], variant: Variant) -> list[str]:
            merged = shortcuts.mergeable(files, extension, layout) if shortcut.merge else []
            units = [merged] * bool(merged) + [[one] for one in files if one not in merged]
            return [self._object(unit, extension, shortcut, variant) for unit in units]

        shared = [*compiled(common, variants[0]), *apart]
        kernels = [source for source in sources if source not in common]
        # Of an inline function in several objects, the linker keeps the first.
        return {variant.name: [*compiled(kernels, variant), *shared] for variant in variants}

    def of_cpu_probe(self) -> str:
        return self._step(
            "obj/cpu_probe.o",
            label="cpu_probe.c",
            key=self._keys.of(is_cuda=False, includes_torch=False),
            ways=[[[self._layout.tool("gcc"), "-O2", "-fPIC", "-c", f"{NATIVE}/cpu_probe.c"]]],
        )

    def _split(
        self, source: SourceFile, extension: Extension, has_variants: bool
    ) -> tuple[SourceFile, SourceFile] | None:
        """It pays for kernels that are compiled several times, or for torch's slower headers."""
        text = own_code(source, extension, self._layout)
        has_kernels = not shortcuts.is_only_bindings(source, extension, self._layout)
        pays = (has_variants and has_kernels) or "TORCH_LIBRARY" in text
        return lean.split(source, self._layout) if pays else None

    def _object(
        self, unit: list[SourceFile], extension: Extension, shortcut: Shortcut, variant: Variant
    ) -> str:
        layout, is_cuda = self._layout, unit[0].path.endswith(".cu")
        compiler = layout.compiler(unit[0].path)
        each = [flags.compile_flags(source, extension, layout, variant.cpu) for source in unit]
        plain = [[compiler, *own, "-c", one.path] for own, one in zip(each, unit, strict=True)]
        path = shortcuts.merge(unit, extension, layout) if unit[1:] else unit[0].path
        code = "\n".join(own_code(source, extension, layout) for source in unit)
        needs_torch, needs_python = includes_torch(code), lean.needs_python(code)
        # The longest has the op's name, if any file needs it.
        own = max(each, key=len)
        own = own if is_cuda else shortcuts.without_unused_cuda(own, code)
        if shortcut.lean and needs_torch:
            headers = [*lean.header_flags(needs_python), "-Xcompiler=" * is_cuda + _SELDOM_COLLECT]
            operators = lean.operator_flags(code, extension, layout)
        else:
            headers, operators = shortcuts.lean_headers(code), []
        ways = [[[compiler, *headers, *operators, *own, "-c", path]], plain]
        pybind = precompiled = None
        shares = shortcut.lean and self._shares_pybind and needs_torch and needs_python
        if shares and not is_cuda and (home := shared_pybind.find(extension.include_dirs, layout)):
            pybind, header = self._shared_pybind(home, own)
            if variant == self._baseline and shared_pybind.fits_precompiled_header(own, code):
                precompiled = header
                headers += [f"-I{PurePosixPath(header).parent}", "-fpch-deps", "-fopenmp"]
            headers += [f"-I{shared_pybind.FOLDER}", "-include", shared_pybind.HEADER]
            ways.insert(0, [[compiler, *headers, *operators, *own, "-c", path]])
        name = PurePosixPath(path)
        output = f"obj/{re.sub(r'[^A-Za-z0-9_]', '_', name.stem)}-{digest(ways[0])[:12]}.o"
        if pybind:
            self.pybind[output] = pybind
        return self._step(
            output,
            weight=3 * is_cuda + needs_torch,
            reads=[code, needs_python and layout.stack.headers.name],
            label=name.name if is_cuda else f"{name.name} {variant.name}",
            key=self._keys.of(is_cuda, needs_torch),
            ways=[plain] if ways[0] == plain else ways,
            combine=[compiler, "-r", "-nostdlib"],
            after=precompiled,
            # It fails if the object needs a part of pybind11 that the shared one lacks.
            trial=pybind and [compiler, "-shared", "-o", f"{output}.so", output, pybind],
        )

    def _shared_pybind(self, home: str, own: list[str]) -> tuple[str, str]:
        """Return pybind11's object, and the precompiled header. That is made only when needed."""
        layout, key = self._layout, self._keys.of(is_cuda=False, includes_torch=True)
        command = [layout.tool("g++"), *flags.RELATIVE_HEADERS, *lean.header_flags(True)]
        command += [_SELDOM_COLLECT, *shared_pybind.common_flags(own, layout)]
        command += self._baseline.cpu.flags
        folder = f"obj/pybind11-{digest(command)[:12]}"
        output, header = f"{folder}.o", f"{folder}/{shared_pybind.HEADER}.gch"
        if output not in self.weights:
            shared_pybind.write_sources(home, layout)
            source, empty = f"{shared_pybind.FOLDER}/{shared_pybind.HEADER}", shared_pybind.EMPTY
            reads = layout.stack.headers.name
            ways = [[[*command, "-x", "c++-header", "-c", path]] for path in (source, empty)]
            self._write(header, reads, label="the headers of bindings", key=key, ways=ways)
            command.append("-ffunction-sections")
            ways = [[[*command, "-c", path]] for path in (shared_pybind.SOURCE, empty)]
            self._step(output, weight=9, reads=reads, label="pybind11", key=key, ways=ways)
        return output, header

    def _step(self, output: str, weight: int = 0, reads: object = None, **step: object) -> str:
        """Add a step, unless another op has asked for that object."""
        if output not in self.weights:
            self.weights[output] = weight
            self._write(output, reads, **step)
        return output

    def _write(self, output: str, reads: object, **step: object) -> None:
        """``reads`` tells apart the steps of two cells that have the same commands."""
        whole = {"output": output, "name": digest([step, reads]), **step}
        self._layout.write(f"{output}.json", json.dumps(whole, indent=1).encode())
