"""Asks DeepSpeed what a cell's ops are made of, for each accelerator that the wheel serves."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import scripts
from ..blueprint import Part, Question
from ..ds_prebuilt_ops.spec import builder_flags
from ..ds_prebuilt_ops.spec.environment import read_torch
from ..errors import FactoryError, suggest
from ..job import Job
from ..recipes import Fix
from . import gencode
from .layout import LIBRARIES, SITE, SOURCE, TORCH_LIBRARIES, WHEELS, Layout


@dataclass(frozen=True)
class SourceFile:
    path: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Extension:
    """An op as DeepSpeed's setup.py would build it. Paths start from the project's folder."""

    name: str
    module: str
    builder: str
    accelerators: tuple[str, ...]
    sources: tuple[SourceFile, ...]
    include_dirs: tuple[str, ...]
    link_flags: tuple[str, ...]
    builder_flags: tuple[str, ...] = ()
    """As ``Op.arguments``."""
    links_openmp: bool = True
    gpu_generation: str = ""
    """The GPU that its builder was told of, where it asks for one."""
    shared_device_source: str = ""
    """A source whose device code goes into a library of its own."""


def extract(
    job: Job, part: Part, layout: Layout, runs_setup_py: bool
) -> tuple[list[Extension], dict[str, str]]:
    """Return the extensions, and the members of a set that turn out to be unavailable."""
    job.progress("asking DeepSpeed's builders how to compile the ops")
    cell, stack = part.cell, layout.stack
    extensions: dict[tuple[str, str], Extension] = {}
    offered: set[str] = set()
    omitted = dict(cell.omitted)
    for question in (
        one for one in part.questions if stack.source.has_accelerator(one.accelerator)
    ):
        found, names, refused = _ask(job, question, layout, runs_setup_py)
        offered |= names
        omitted |= refused
        for extension in found:
            key = (extension.builder, question.gpu)
            earlier = extensions.get(key, extension)
            accelerators = (*earlier.accelerators, question.accelerator)
            extensions[key] = replace(
                earlier, accelerators=accelerators, gpu_generation=question.gpu
            )

    for name in sorted(set(cell.ops) - offered):
        device = "a CPU" if cell.flavour.is_cpu else "CUDA"
        reason = f"DeepSpeed {stack.source.version} has no such op for {device}"
        if name in cell.named_ops:
            exists = name in job.recipes.ops.ops or not offered
            hint = (
                "Give this cell other `ops` with `include`."
                if exists
                else suggest(name, sorted(offered))
            )
            raise FactoryError(f"the matrix names {name}, but {reason}. {hint}")
        omitted[name] = reason
    if not extensions:
        raise FactoryError(
            f"DeepSpeed {stack.source.version} has none of this cell's ops. Change `ops`."
        )
    built = {extension.name for extension in extensions.values()}
    omitted = {name: why for name, why in omitted.items() if name not in built}
    for name in sorted(omitted.keys() - dict(cell.omitted).keys()):
        job.progress(f"leaving out {name}: {omitted[name]}")
    return list(extensions.values()), omitted


def _ask(
    job: Job, question: Question, layout: Layout, runs_setup_py: bool
) -> tuple[list[Extension], set[str], dict[str, str]]:
    """Return the extensions, all ops on offer, and why any member of a set was refused."""
    cell, accelerator, stack = question.cell, question.accelerator, layout.stack
    lacks_cuda = cell.flavour.is_cuda and read_torch(stack.torch).flavour.is_cpu
    fixes = {name: job.recipes.fix(name, stack.source.version, cell.axes) for name in cell.ops}
    general = job.recipes.fix("", stack.source.version, cell.axes)
    unknown = {"known": list(job.recipes.ops.ops), "flags": general.drop_flags}
    request = {
        "ops": {name: fix.drop_flags for name, fix in fixes.items()},
        "unknown": cell.takes_unknown_ops and unknown,
        "overruled": [name for name, fix in fixes.items() if fix.overrule],
        "gpu": question.gpu,
        "builder_flags": builder_flags.__file__,
        "setup_py": runs_setup_py,
        "toolkit": lacks_cuda and cell.cuda,
    }
    variables = layout.environment() | stack.variables
    variables |= {
        "CC": Path(layout.tool("gcc")).name,
        "CXX": Path(layout.tool("g++")).name,
        # For the builders' probes, which link a test program.
        "LDFLAGS": f"-L../{LIBRARIES}/lib -L../{TORCH_LIBRARIES} -Wl,--allow-shlib-undefined",
        "CUDA_VISIBLE_DEVICES": "",  # The build machine's GPU must not shape the result.
        "DS_ACCELERATOR": accelerator,
        "DS_PREBUILT_OPS": "off",
        "PYTHONPATH": os.pathsep.join(
            map(str, [layout.root / SITE, *stack.paths, layout.root / WHEELS])
        ),
        # Nothing is written into a user's environment.
        "PYTHONDONTWRITEBYTECODE": "" if stack.identity else "1",
        "TORCH_CUDA_ARCH_LIST": ";".join(question.told_gpus),
    }
    for fix in fixes.values():
        for name, text in fix.variables.items():
            variables[name] = text.replace("{packages}", str(layout.root / LIBRARIES))
    if layout.cuda_home and cell.flavour.is_cuda:
        variables["CUDA_HOME"] = str(layout.root / layout.cuda_home)
    output = layout.root / f"ops-{accelerator}.json"
    job.log.run(
        f"running DeepSpeed's setup.py for the {accelerator} accelerator",
        [
            stack.python,
            Path(scripts.__file__).with_name("describe_ops.py"),
            json.dumps(request),
            output,
        ],
        env=variables,
        cwd=layout.root / SOURCE,
    )
    answer = json.loads(output.read_text())
    for name in cell.named_ops:
        if name in answer["refused"]:
            raise FactoryError(
                f"DeepSpeed will not build {name}: {answer['refused'][name]}\n"
                "Leave it out of `ops`, or add what it needs in recipes/fixes.yaml."
            )
    for file in (file for op in answer["ops"] for file in op["sources"]):
        file["flags"] = gencode.restore(question.told_gpus, file["flags"])
    extensions = [_extension(op, fixes.get(op["name"], general), layout) for op in answer["ops"]]
    return extensions, set(answer["offered"]), answer["refused"]


def _extension(op: dict[str, Any], fix: Fix, layout: Layout) -> Extension:
    def source(file: dict[str, Any]) -> SourceFile:
        flags = [*file["flags"], *(flag for flag in fix.add_flags if flag not in file["flags"])]
        if fix.gpu_arch:
            codes = tuple(f"code=sm_{name.replace('.', '')}" for name in fix.gpu_arch)
            flags = [flag for flag in flags if "-gencode" not in flag or flag.endswith(codes)]
        return SourceFile(layout.relative(file["path"]), tuple(map(layout.relative, flags)))

    dropped = [f"-l{name}" for name in fix.drop_libraries]
    link_flags = [*op["link_flags"], *(f"-l{name}" for name in fix.add_libraries)]
    return Extension(
        name=op["name"],
        module=op["module"],
        builder=op["builder"],
        accelerators=(),
        sources=tuple(map(source, op["sources"])),
        include_dirs=tuple(dict.fromkeys(map(layout.include_dir, op["include_dirs"]))),
        link_flags=tuple(layout.relative(flag) for flag in link_flags if flag not in dropped),
        builder_flags=tuple(op.get("builder_flags", ())),
    )
