"""Asks DeepSpeed what a cell's ops are made of, for each accelerator that the wheel serves."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import identity, scripts
from ..blueprint import Part, Question
from ..cache import digest
from ..ds_prebuilt_ops.spec import accelerators, builder_flags
from ..errors import FactoryError, suggest
from ..job import Job
from ..recipes import Fix
from . import gencode
from .layout import LIBRARIES, SITE, SOURCE, TORCH_LIBRARIES, WHEELS, Layout

_SCRIPT = "describe_ops.py"
_ROOT = "{the project's folder}"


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
    shares_device_code: bool = False
    """Whether that of each source goes into a library of its own."""

    @property
    def has_device_code(self) -> bool:
        return any(source.path.endswith(".cu") for source in self.sources)


@dataclass(frozen=True)
class Extraction:
    extensions: list[Extension]
    omitted: dict[str, str]
    """The members of a set that turn out to be unavailable, with the reason."""
    refused: dict[str, str]
    """Those of them whose builders are there, and will not build them."""
    unknown: list[str]
    """The ops that the builders offer, and the recipes lack."""


def extract(
    job: Job, part: Part, layout: Layout, is_for_any_torch: bool, materials: str
) -> Extraction:
    """``materials`` is their identity. The answers for a part that is kept are kept too."""
    cell, stack = part.cell, layout.stack
    extensions: dict[tuple[str, str, bool], Extension] = {}
    offered: set[str] = set()
    answered: set[str] = set()  # Without a toolkit, CUDA's builders offer more than is asked for.
    refusals: dict[str, str] = {}
    asked_of = materials if part.is_kept and not job.plain else None
    for question in (
        one for one in part.questions if stack.source.has_accelerator(one.accelerator)
    ):
        found, names, refused = _ask(job, question, layout, is_for_any_torch, asked_of)
        offered |= names
        answered |= names & set(question.cell.ops)
        refusals |= refused
        for extension in found:
            key = (extension.builder, question.gpu, extension.has_device_code)
            earlier = extensions.get(key, extension)
            served = tuple(dict.fromkeys((*earlier.accelerators, question.accelerator)))
            extensions[key] = replace(earlier, accelerators=served, gpu_generation=question.gpu)

    omitted = dict(cell.omitted) | refusals
    for name in sorted(set(cell.ops) - answered):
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
    if not (extensions or part.may_lack_ops):
        raise FactoryError(
            f"DeepSpeed {stack.source.version} has none of this cell's ops. Change `ops`."
        )
    built = {extension.name for extension in extensions.values()}
    omitted = {name: why for name, why in omitted.items() if name not in built}
    failed = {name: why for name, why in refusals.items() if "`gpu_arch`" not in why}
    unknown = sorted(offered - job.recipes.ops.ops.keys())
    return Extraction(list(extensions.values()), omitted, failed, unknown)


def _ask(
    job: Job, question: Question, layout: Layout, is_for_any_torch: bool, asked_of: str | None
) -> tuple[list[Extension], set[str], dict[str, str]]:
    """Return the extensions, all ops on offer, and why any member of a set was refused."""
    cell, accelerator, stack = question.cell, question.accelerator, layout.stack
    fixes = {name: job.recipes.fix(name, stack.source.version, cell.axes) for name in cell.ops}
    general = job.recipes.fix("", stack.source.version, cell.axes)
    unknown = {"known": list(job.recipes.ops.ops), "flags": general.drop_flags}
    request = {
        "ops": {name: fix.drop_flags for name, fix in fixes.items()},
        "unknown": cell.takes_unknown_ops and unknown,
        "overruled": [name for name, fix in fixes.items() if fix.overrule],
        "libraries": [path.stem.removeprefix("lib") for path in layout.bundleable],
        "gpu": question.gpu,
        "builder_flags": builder_flags.__file__,
        "setup_py": not is_for_any_torch,
        "flavour": is_for_any_torch and cell.cuda,
    }
    variables = layout.environment() | stack.variables
    variables |= {
        "CC": Path(layout.tool("gcc")).name,
        "CXX": Path(layout.tool("g++")).name,
        # For the builders' probes, which link a test program.
        "LDFLAGS": f"-L../{LIBRARIES}/lib -L../{TORCH_LIBRARIES} -Wl,--allow-shlib-undefined",
        "CUDA_VISIBLE_DEVICES": "",  # The build machine's GPU must not shape the result.
        **accelerators.variables(stack.source.tree, accelerator),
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
    answer = _describe(job, layout, request, variables, asked_of)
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


def _describe(
    job: Job, layout: Layout, request: object, variables: dict[str, str], asked_of: str | None
) -> Any:
    root, script = json.dumps(str(layout.root))[1:-1], Path(scripts.__file__).with_name(_SCRIPT)
    question = json.dumps([request, variables]).replace(root, _ROOT)
    key = asked_of and digest([identity.of_factory(), asked_of, question])
    answer = job.cache.recall(key) if key else None
    if not answer:
        accelerator = variables.get(accelerators.VARIABLE, "cuda")
        job.progress(f"asking DeepSpeed's builders how to compile the {accelerator} ops")
        output = layout.root / "ops.json"
        job.log.run(
            f"running DeepSpeed's setup.py for the {accelerator} accelerator",
            [layout.stack.python, script, json.dumps(request), output],
            env=variables,
            cwd=layout.root / SOURCE,
        )
        answer = output.read_text().replace(root, _ROOT).encode()
        if key:
            job.cache.remember(key, answer)
    return json.loads(answer.decode().replace(_ROOT, root))


def _extension(op: dict[str, Any], fix: Fix, layout: Layout) -> Extension:
    def source(file: dict[str, Any]) -> SourceFile:
        flags = [*file["flags"], *(flag for flag in fix.add_flags if flag not in file["flags"])]
        flags += gencode.companions(fix.gpu_companions, flags)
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
