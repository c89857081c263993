"""Lays out a cell's project."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..cache import digest
from ..cell import Cell
from ..ds_prebuilt_ops.spec import wheelfile
from ..ds_prebuilt_ops.spec.environment import builders_fingerprint
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.manifest import BASELINE, Manifest
from ..ds_prebuilt_ops.spec.names import BINARY, BINARY_PACKAGE, MANIFEST_PATH
from ..job import Job
from ..provision.stack import Stack
from ..provision.toolchain import Toolchain
from ..recipes import Shortcut
from ..scripts import check_inputs, compile_object, pep517_hooks
from . import lean, metadata, object_cache, old_runtime, sbom, shared_pybind, triton
from .extraction import extract
from .flags import from_toolkit, gpu_arch
from .graph import CPU_PROBE, Graph
from .layout import NATIVE, PAYLOAD, Layout
from .objects import Objects, Variant
from .policy import Policy

OLDEST_LOADER = "0.1.0"
"""Raise it when a wheel starts to rely on something that a later loader does."""

FRONT_FILES = ("pyproject.toml", "pep517_hooks.py", "wheelfile.py")
"""All that a build frontend needs, given the setting `folder`."""

_PYPROJECT = """\
[build-system]
requires = []
build-backend = "pep517_hooks"
backend-path = ["."]
"""


@dataclass(frozen=True)
class Project:
    layout: Layout
    manifest: Manifest
    """Without hashes, which are known only once auditwheel has had the files."""
    news: tuple[str, ...] = ()
    """A key for each op that this cache has not yet built for this Python and torch."""


def write(
    job: Job,
    root: Path,
    cell: Cell,
    target: Target,
    inputs: dict[str, Any],
    stack: Stack,
    toolchain: Toolchain,
) -> Project:
    machine = job.recipes.toolchain.machines[cell.arch]
    cuda_home = (
        f"toolchain/cuda/targets/{machine.cuda_target}" if "cuda" in toolchain.prefixes else None
    )
    layout = Layout(root, cell.arch, cuda_home, stack)
    layout.link(toolchain)
    for name, folder in {NATIVE: job.recipes.native, lean.FOLDER: lean.HEADERS}.items():
        for path in filter(Path.is_file, folder.rglob("*")):
            layout.write(f"{name}/{path.relative_to(folder)}", path.read_bytes())

    extensions, omitted = extract(job, cell, stack, layout)
    # nvcc takes the longest, so it should start first.
    extensions.sort(key=lambda found: (not gpu_arch(found), found.name, found.builder))
    keys = object_cache.Keys.of_cell(toolchain, cell.torch, job.recipes.native)
    shortcuts = [_shortcut(job, found.name, cell, stack) for found in extensions]
    shares_pybind = sum(shortcut.lean for shortcut in shortcuts) >= shared_pybind.FEWEST_OPS
    baseline, news = Variant(BASELINE, machine.instruction_sets[BASELINE]), []

    def is_new(op: object) -> bool:
        key = digest(["built", op, stack.identity, toolchain.packages])
        if stack.identity and job.cache.recall(key) is not None:
            return False
        news.append(key)
        return True

    graph = Graph(layout, machine, Objects(layout, keys, baseline, shares_pybind), is_new)
    fixes = [job.recipes.fix(found.name, stack.source.version, cell.axes) for found in extensions]
    ops = [graph.add(*op) for op in zip(extensions, fixes, shortcuts, strict=True)]
    manifest = Manifest(
        loader=OLDEST_LOADER,
        cell=target,
        revision=cell.revision,
        instruction_sets=list(machine.instruction_sets),
        cpu_probe=CPU_PROBE,
        gpu_arch=list(cell.gpu_arch),
        ops=ops,
        omitted=omitted,
        hashes={},
        toolchain=toolchain.packages,
        source_sha256=stack.source.sha256,
        inputs=inputs,
        triton=triton.build_helper(job, layout),
        builders_fingerprint=builders_fingerprint(stack.source.tree / "op_builder"),
    )
    included = {spec.split()[0] for fix in fixes for spec in fix.packages}
    linked = {name for found in extensions for name in from_toolkit(found, layout)}
    included |= linked & {package["name"] for package in toolchain.packages}
    licences = metadata.licences(stack, toolchain, included)
    licences |= triton.licence(layout) if manifest.triton else {}
    info = wheelfile.dist_info(BINARY, str(manifest.version))
    texts = {
        f"{BINARY_PACKAGE}/__init__.py": b'"""Compiled ops. ds_prebuilt_ops loads them."""\n',
        MANIFEST_PATH: manifest.dumps().encode(),
        f"{info}/METADATA": metadata.core_metadata(manifest, list(licences), job.recipes),
        f"{info}/{sbom.PATH}": sbom.document(manifest, included),
        **{f"{info}/licenses/{name}": text for name, text in licences.items()},
    }
    for name, text in texts.items():
        layout.write(f"{PAYLOAD}/{name}", text)

    python = "cp" + cell.python.replace(".", "")
    wheel = {
        "name": BINARY,
        "version": str(manifest.version),
        "tag": f"{python}-{python}-linux_{cell.arch}",
        "variables": layout.environment() | object_cache.configure(job, layout),
        "files": [*texts, *manifest.files],
    }
    old_runtime.write_sources(job.cache, layout, Policy.of(target.glibc, cell.arch))
    (root / "wheel.json").write_text(json.dumps(wheel, indent=1))
    (root / "build.ninja").write_text(graph.finish())
    (root / "pyproject.toml").write_text(_PYPROJECT)
    for module in (pep517_hooks, check_inputs, compile_object, wheelfile):
        shutil.copy(str(module.__file__), root)
    return Project(layout, manifest, tuple(news))


def _shortcut(job: Job, op: str, cell: Cell, stack: Stack) -> Shortcut:
    """Some can change what a file means, and nobody has read a fork's for that."""
    source = stack.source
    return job.recipes.shortcut(op, source.version, cell.axes) if source.is_release else Shortcut()
