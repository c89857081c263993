"""Lays out a cell's project."""

from __future__ import annotations

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..cell import Cell
from ..ds_prebuilt_ops.spec import wheelfile
from ..ds_prebuilt_ops.spec.environment import builders_fingerprint
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import BINARY, BINARY_PACKAGE, MANIFEST_PATH
from ..job import Job
from ..provision.stack import Stack
from ..provision.toolchain import Toolchain
from ..scripts import check_inputs, compile_object, pep517_hooks
from . import metadata, object_cache, old_runtime, sbom, triton
from .extraction import extract
from .flags import from_toolkit, gpu_arch
from .graph import CPU_PROBE, Graph
from .layout import NATIVE, PAYLOAD, Layout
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
    for path in filter(Path.is_file, job.recipes.native.rglob("*")):
        layout.write(f"{NATIVE}/{path.relative_to(job.recipes.native)}", path.read_bytes())

    extensions, omitted = extract(job, cell, stack, layout)
    # nvcc takes the longest, so it should start first.
    extensions.sort(key=lambda found: (not gpu_arch(found), found.name, found.builder))
    keys = object_cache.Keys.of_cell(toolchain, cell.torch, job.recipes.native)
    graph = Graph(layout, machine, keys)
    fixes = [job.recipes.fix(found.name, stack.source.version, cell.axes) for found in extensions]
    ops = [graph.add(found, fix) for found, fix in zip(extensions, fixes, strict=True)]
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
    old_runtime.write_sources(layout, Policy.of(target.glibc, cell.arch))
    (root / "wheel.json").write_text(json.dumps(wheel, indent=1))
    (root / "build.ninja").write_text(graph.finish())
    (root / "pyproject.toml").write_text(_PYPROJECT)
    for module in (pep517_hooks, check_inputs, compile_object, wheelfile):
        shutil.copy(str(module.__file__), root)
    return Project(layout, manifest)
