"""Writes the ninja graph that compiles and links every file of a wheel."""

from __future__ import annotations

import io
import json
import re
import shlex
from collections.abc import Iterable
from pathlib import PurePosixPath

from ninja import ninja_syntax

from ..ds_prebuilt_ops.spec.manifest import BASELINE, Op
from ..recipes import Fix, InstructionSet, Machine
from . import flags, old_runtime
from .extraction import Extension, SourceFile
from .layout import APART, OWN, PAYLOAD, RUNTIME, Layout
from .objects import Objects, Variant
from .sources import absent, hashes

_RUNTIME = [f"{RUNTIME}/{name}" for name in old_runtime.LIBRARIES]


class Graph:
    def __init__(self, layout: Layout, machine: Machine, objects: Objects, package: str) -> None:
        self.cpu_probe = f"{package}/libcpu_probe.so"
        self._package = package
        self._layout = layout
        self._machine = machine
        self._objects = objects
        self._text = io.StringIO()
        self._ninja = ninja_syntax.Writer(self._text, width=100_000)
        self._checks: list[str] = []
        self.ops_of_steps: dict[str, list[str]] = {}
        self._write_rules()

    def finish(self) -> str:
        weights = self._objects.weights
        # ninja starts steps in this order. With the long ones first, the cores finish together.
        for output in sorted(weights, key=weights.__getitem__, reverse=True):
            self._ninja.build(output, "compile", f"{output}.json", order_only=self._checks)
        return self._text.getvalue()

    def add(self, key: str, extension: Extension, fix: Fix) -> Op:
        """Add an op: once, or with SIMD kernels once for each instruction set that it works on."""
        sets = self._machine.instruction_sets
        usable = [name for name in sets if name in (fix.instruction_sets or sets)]
        if flags.has_simd_kernels(extension, self._layout):
            variants = [Variant(name, sets[name]) for name in usable]
        else:
            variants = [Variant(usable[0], sets[BASELINE])]
        filename = f"{extension.module.rpartition('.')[2]}.so"
        folder = f"{self._package}/{'-'.join(sorted(extension.accelerators))}"
        folder += extension.gpu_generation and f"-{extension.gpu_generation}"
        is_cpu_only = flags.lacks_its_gpu_half(extension, self._layout)
        folder += "-host" if is_cpu_only else ""
        files = {variant.name: f"{folder}/{variant.name}/{filename}" for variant in variants}
        steps = [self._check_inputs(extension, variants[0].cpu)]
        moved: dict[str, list[str]] = {}
        for variant in variants:
            objects = []
            compiled = self._objects.of_op(extension, variant)
            for source, output in zip(extension.sources, compiled, strict=True):
                steps += [] if source.path.startswith(f"{OWN}/") else [output]
                if extension.shares_device_code and source.path.endswith(".cu"):
                    moved[output] = moved.get(output) or self._move_code(extension, source, output)
                objects += moved.get(output, [output])
            self._link(files[variant.name], extension, variant.name, objects)
        for step in dict.fromkeys(steps):
            self.ops_of_steps.setdefault(step, []).append(key)
        return Op(
            name=extension.name,
            module=extension.module,
            builder=extension.builder,
            accelerators=sorted(extension.accelerators),
            gpu_arch=flags.gpu_arch(extension),
            files=files,
            cpu_jobs_only=is_cpu_only,
            sources=hashes(extension, self._layout),
            absent=absent(extension, self._layout),
            arguments=list(extension.builder_flags),
        )

    def add_library(self, path: str, extension: Extension) -> None:
        """Add one that is no op, and runs on every CPU."""
        objects = self._objects.of_op(extension, self._objects.baseline)
        self._link(path, extension, BASELINE, objects)

    def _move_code(self, extension: Extension, source: SourceFile, whole: str) -> list[str]:
        """Move an object's device code to a library. Return what to link in the object's place.

        Versions of the op that have the same code then have the same library.
        """
        stem = PurePosixPath(source.path).stem
        name = re.sub(r"\W", "_", f"{extension.name}_{stem}{extension.gpu_generation}")
        code, host = (f"{APART}/{name}-{half}.o" for half in ("code", "host"))
        library, symbol, register = f"{APART}/lib{name}.so", f"code_of_{name}", f"register_{name}"
        # Zeros are no device code, so no other file's can be taken for the one that has moved.
        self._layout.write(f"{APART}/zeros", bytes(8))
        copies = {
            code: "--only-section=.nv_fatbin --strip-unneeded "
            f"--add-symbol={symbol}=.nv_fatbin:0,global,object",
            host: f"--update-section=.nv_fatbin={APART}/zeros "
            f"--redefine-sym=__cudaRegisterFatBinary={register}",
        }
        for output, options in copies.items():
            self._ninja.build(output, "copy", whole, variables={"flags": options, "label": stem})
        options = f"-nostdlib -Wl,-soname,lib{name}.so"
        self._ninja.build(library, "link", code, variables={"flags": options, "label": name})
        return [host, self._objects.of_code_apart(symbol, register), library]

    def _link(self, path: str, extension: Extension, variant: str, objects: list[str]) -> None:
        libraries = _join(flags.link_flags(extension, self._layout))
        variables = {"flags": libraries, "label": _join([extension.name, variant])}
        self._ninja.build(
            f"{PAYLOAD}/{path}", "link", objects, implicit=_RUNTIME, variables=variables
        )

    def _check_inputs(self, extension: Extension, cpu: InstructionSet) -> str:
        """Add a step that looks for the op's headers and libraries. Every compile waits for it."""
        layout, step = self._layout, f"obj/inputs-{extension.builder}-{len(self._checks)}"
        commands = []
        for suffix in sorted({PurePosixPath(source.path).suffix for source in extension.sources}):
            alike = [source for source in extension.sources if source.path.endswith(suffix)]
            # As one file, torch's headers are read once.
            layout.write(
                step + suffix, "".join(f'#include "../{s.path}"\n' for s in alike).encode()
            )
            own = flags.compile_flags(alike[0], extension, layout, cpu)
            own = [flag for flag in own if not flag.startswith("-gencode")]
            commands.append([layout.compiler(suffix), *own, "-M", step + suffix])
        libraries = flags.link_flags(extension, layout)
        commands.append([layout.tool("g++"), "-shared", "-o", f"{step}.so", *libraries])
        layout.write(f"{step}.json", json.dumps(commands, indent=1).encode())
        label = {"label": _join([extension.name])}
        self._ninja.build(step, "check", f"{step}.json", implicit=_RUNTIME, variables=label)
        self._checks.append(step)
        return step

    def _write_rules(self) -> None:
        gcc, cxx = self._layout.tool("gcc"), self._layout.tool("g++")
        # The project's folder is new each time. What has changed is for ccache to tell.
        self._ninja.rule("compile", '"$$PYTHON" -I -S compile_object.py $out.json', "$out")
        check = '"$$PYTHON" -I -S check_inputs.py $in $label'
        self._ninja.rule("check", check, "looked for the headers and libraries of $label")
        shared = "-shared -s -Wl,-z,noexecstack -o $out $in $flags"
        self._ninja.rule("link", f"{cxx} {shared}", "linked $label")
        self._ninja.rule("probe", f"{gcc} {shared} -ldl", "linked the CPU probe")
        objcopy = self._layout.tool("objcopy")
        self._ninja.rule(
            "copy", f"{objcopy} $flags $in $out", "moved the GPU code of $label to a shared library"
        )
        versioned = "-Wl,--version-script=$out.map,-soname,$name"
        self._ninja.rule(
            "stub", f"{gcc} -shared -nostdlib {versioned} -o $out $in", "prepared $name"
        )
        for name, stub in zip(old_runtime.LIBRARIES, _RUNTIME, strict=True):
            self._ninja.build(stub, "stub", f"{stub}.s", variables={"name": name})
        self._ninja.build(f"{PAYLOAD}/{self.cpu_probe}", "probe", self._objects.of_cpu_probe())


def _join(words: Iterable[str]) -> str:
    return str(ninja_syntax.escape(shlex.join(words)))
