"""Writes the ninja graph that compiles and links every file of a wheel."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePosixPath

from ninja import ninja_syntax

from ..cache import digest
from ..ds_prebuilt_ops.spec.manifest import BASELINE, Op
from ..ds_prebuilt_ops.spec.names import BINARY_PACKAGE
from ..recipes import Fix, InstructionSet, Machine
from . import flags, old_runtime, shortcuts
from .extraction import Extension, SourceFile
from .layout import NATIVE, PAYLOAD, RUNTIME, Layout
from .object_cache import Keys
from .sources import hashes, includes_torch, own_code

CPU_PROBE = f"{BINARY_PACKAGE}/libcpu_probe.so"


class Graph:
    def __init__(self, layout: Layout, machine: Machine, keys: Keys) -> None:
        self._layout = layout
        self._machine = machine
        self._keys = keys
        self._text = io.StringIO()
        self._ninja = ninja_syntax.Writer(self._text, width=100_000)
        self._objects: dict[str, int] = {}
        self._checks: list[str] = []
        self._write_rules()

    def finish(self) -> str:
        # ninja starts steps in this order. With the long ones first, the cores finish together.
        for output in sorted(self._objects, key=self._objects.__getitem__, reverse=True):
            self._ninja.build(output, "compile", f"{output}.json", order_only=self._checks)
        return self._text.getvalue()

    def add(self, extension: Extension, fix: Fix) -> Op:
        """Add an op: once, or with SIMD kernels once for each instruction set that it works on."""
        sets = self._machine.instruction_sets
        usable = [name for name in sets if name in (fix.instruction_sets or sets)]
        if flags.has_simd_kernels(extension, self._layout):
            variants = {name: sets[name] for name in usable}
        else:
            variants = {usable[0]: sets[BASELINE]}
        common = [
            source
            for source in extension.sources
            if len(variants) == 1
            or shortcuts.is_only_bindings(source, extension, self._layout)
            or shortcuts.is_free_of_simd(source, extension, self._layout)
        ]
        rest = [source for source in extension.sources if source not in common]
        kernels, lowest = self._units(rest, extension, fix), next(iter(variants.items()))
        shared = [
            self._object(unit, extension, *lowest) for unit in self._units(common, extension, fix)
        ]
        self._check_inputs(extension, lowest[1])
        filename = f"{extension.module.rpartition('.')[2]}.so"
        folder = f"{BINARY_PACKAGE}/{'-'.join(sorted(extension.accelerators))}"
        files = {name: f"{folder}/{name}/{filename}" for name in variants}
        for name, cpu in variants.items():
            self._ninja.build(
                f"{PAYLOAD}/{files[name]}",
                "link",
                # Of an inline function in several objects, the linker keeps the first.
                [*(self._object(unit, extension, name, cpu) for unit in kernels), *shared],
                implicit=[f"{RUNTIME}/{name}" for name in old_runtime.LIBRARIES],
                variables={
                    "flags": _join(flags.link_flags(extension, self._layout)),
                    "label": _join([extension.name, name]),
                },
            )
        return Op(
            name=extension.name,
            module=extension.module,
            builder=extension.builder,
            accelerators=sorted(extension.accelerators),
            gpu_arch=flags.gpu_arch(extension),
            files=files,
            cpu_jobs_only=flags.lacks_its_gpu_half(extension, self._layout),
            sources=hashes(extension, self._layout),
        )

    def _units(
        self, sources: list[SourceFile], extension: Extension, fix: Fix
    ) -> list[list[SourceFile]]:
        """Group the files that are compiled as one."""
        # Files can change each other's meaning when merged, and nobody has read a fork's for that.
        may_merge = fix.merge and self._layout.stack.source.is_release
        merged = shortcuts.mergeable(sources, extension, self._layout) if may_merge else []
        return [merged] * bool(merged) + [[one] for one in sources if one not in merged]

    def _check_inputs(self, extension: Extension, cpu: InstructionSet) -> None:
        """Add a step that looks for the op's headers and libraries. Every compile waits for it."""
        layout, step = self._layout, f"obj/inputs-{len(self._checks)}"
        commands = []
        for suffix in {PurePosixPath(source.path).suffix for source in extension.sources}:
            alike = [source for source in extension.sources if source.path.endswith(suffix)]
            # As one file, torch's headers are read once.
            layout.write(
                step + suffix, "".join(f'#include "../{s.path}"\n' for s in alike).encode()
            )
            own = flags.compile_flags(alike[0], extension, layout, cpu)
            own = [flag for flag in own if not flag.startswith("-gencode")]
            commands.append([self._compiler(alike[0]), *own, "-M", step + suffix])
        libraries = flags.link_flags(extension, layout)
        commands.append([layout.tool("g++"), "-shared", "-o", f"{step}.so", *libraries])
        layout.write(f"{step}.json", json.dumps(commands, indent=1).encode())
        self._ninja.build(
            step,
            "check",
            f"{step}.json",
            implicit=[f"{RUNTIME}/{name}" for name in old_runtime.LIBRARIES],
            variables={"label": _join([extension.name])},
        )
        self._checks.append(step)

    def _compiler(self, source: SourceFile) -> str:
        return (
            "toolchain/cuda/bin/nvcc" if source.path.endswith(".cu") else self._layout.tool("g++")
        )

    def _object(
        self, unit: list[SourceFile], extension: Extension, variant: str, cpu: InstructionSet
    ) -> str:
        layout, is_cuda = self._layout, unit[0].path.endswith(".cu")
        compiler = self._compiler(unit[0])
        each = [flags.compile_flags(source, extension, layout, cpu) for source in unit]
        plain = [[compiler, *own, "-c", one.path] for own, one in zip(each, unit, strict=True)]
        path = shortcuts.merge(unit, extension, layout) if unit[1:] else unit[0].path
        code = "\n".join(own_code(source, extension, layout) for source in unit)
        lean, needs_torch = shortcuts.lean_headers(code), includes_torch(code)
        # The longest has the op's name, if any file needs it.
        own = max(each, key=len)
        own = own if is_cuda else shortcuts.without_unused_cuda(own, code)
        quick = [[compiler, *lean, *own, "-c", path]]
        name = PurePosixPath(path)
        output = f"obj/{re.sub(r'[^A-Za-z0-9_]', '_', name.stem)}-{digest(quick)[:12]}.o"
        return self._compile(
            output,
            weight=2 * needs_torch + 2 * is_cuda - (shortcuts.NO_OPERATORS in lean),
            label=name.name if is_cuda else f"{name.name} {variant}",
            key=self._keys.of(is_cuda, needs_torch),
            ways=[quick] if quick == plain else [quick, plain],
            combine=[compiler, "-r", "-nostdlib"],
        )

    def _compile(self, output: str, weight: int = 0, **step: object) -> str:
        """Add a step for compile_object.py, unless another op has asked for that object."""
        if output not in self._objects:
            self._objects[output] = weight
            text = json.dumps({"output": output, **step}, indent=1)
            self._layout.write(f"{output}.json", text.encode())
        return output

    def _write_rules(self) -> None:
        gcc, cxx = self._layout.tool("gcc"), self._layout.tool("g++")
        # The project's folder is new each time. What has changed is for ccache to tell.
        self._ninja.rule("compile", '"$$PYTHON" -I -S compile_object.py $out.json', "$out")
        check = '"$$PYTHON" -I -S check_inputs.py $in $label'
        self._ninja.rule("check", check, "looked for the headers and libraries of $label")
        shared = "-shared -s -Wl,-z,noexecstack -o $out $in $flags"
        self._ninja.rule("link", f"{cxx} {shared}", "linked $label")
        self._ninja.rule("probe", f"{gcc} {shared}", "linked the CPU probe")
        versioned = "-Wl,--version-script=$out.map,-soname,$name"
        self._ninja.rule(
            "stub", f"{gcc} -shared -nostdlib {versioned} -o $out $in", "prepared $name"
        )
        for name in old_runtime.LIBRARIES:
            stub = f"{RUNTIME}/{name}"
            self._ninja.build(stub, "stub", f"{stub}.s", variables={"name": name})
        probe = self._compile(
            "obj/cpu_probe.o",
            label="cpu_probe.c",
            key=self._keys.of(is_cuda=False, includes_torch=False),
            ways=[[[gcc, "-O2", "-fPIC", "-c", f"{NATIVE}/cpu_probe.c"]]],
        )
        self._ninja.build(f"{PAYLOAD}/{CPU_PROBE}", "probe", probe)


def _join(words: Iterable[str]) -> str:
    return str(ninja_syntax.escape(shlex.join(words)))
