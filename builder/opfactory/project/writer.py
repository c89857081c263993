"""Lays out a cell's project."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..blueprint import Blueprint
from ..ds_prebuilt_ops.spec import wheelfile
from ..ds_prebuilt_ops.spec.environment import read_torch
from ..ds_prebuilt_ops.spec.filenames import python_tags
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..job import Job
from ..provision.stack import Stack
from ..provision.toolchain import Toolchain
from ..recipes import Shortcut
from ..scripts import check_inputs, compile_object, pep517_hooks
from . import metadata, object_cache, old_runtime, portable, sbom, triton
from .extraction import Extension, extract
from .flags import from_toolkit, gpu_arch
from .graph import Graph
from .layout import NATIVE, OWN, PAYLOAD, Layout
from .objects import Objects
from .policy import Policy

OLDEST_LOADER, OLDEST_PORTABLE_LOADER = "0.1.0", "0.3.0"
"""Raise one when a wheel starts to rely on something that a later loader does."""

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


@contextlib.contextmanager
def write(job: Job, blueprint: Blueprint, stack: Stack, toolchain: Toolchain) -> Iterator[Project]:
    """Write the project in a folder of its own, and remove that afterwards."""
    with job.cache.scratch() as root:
        yield _write(job, root, blueprint, stack, toolchain)


def _write(
    job: Job, root: Path, blueprint: Blueprint, stack: Stack, toolchain: Toolchain
) -> Project:
    cell, target = blueprint.cell, _target(blueprint, stack)
    machine = job.recipes.toolchain.machines[cell.arch]
    cuda_home = (
        f"toolchain/cuda/targets/{machine.cuda_target}" if "cuda" in toolchain.prefixes else None
    )
    layout = Layout(root, cell.arch, cuda_home, stack)
    layout.link(toolchain)
    for name, folder in {NATIVE: job.recipes.native, OWN: Path(__file__).with_name("own")}.items():
        for path in filter(Path.is_file, folder.rglob("*")):
            layout.write(f"{name}/{path.relative_to(folder)}", path.read_bytes())

    extensions, omitted = extract(job, cell, stack, layout, target.is_portable)
    shared = {}
    if target.is_portable:
        portable.write_headers(layout)
        extensions, shared = list(map(portable.adapt, extensions)), portable.backends(job, layout)
    # nvcc takes the longest, so it should start first.
    extensions.sort(key=lambda found: (not gpu_arch(found), found.name, found.builder))
    objects = Objects(layout, object_cache.Keys.of_cell(toolchain, cell.torch))
    graph = Graph(layout, machine, objects, target.package)
    for name, library in shared.items():
        graph.add_library(name, library)
    fixes = [job.recipes.fix(found.name, stack.source.version, cell.axes) for found in extensions]
    ops = [
        graph.add(found, fix, _shortcut(blueprint, found))
        for found, fix in zip(extensions, fixes, strict=True)
    ]
    manifest = Manifest(
        loader=OLDEST_LOADER,
        cell=target,
        revision=cell.revision,
        instruction_sets=list(machine.instruction_sets),
        cpu_probe=graph.cpu_probe,
        gpu_arch=list(cell.gpu_arch),
        ops=ops,
        omitted=omitted,
        hashes={},
        toolchain=toolchain.packages,
        source_sha256=stack.source.sha256,
        inputs=blueprint.inputs,
        triton=triton.build_helper(job, layout),
        builders_fingerprint=stack.source.builders,
    )
    if target.is_portable:
        manifest = _as_portable(manifest, stack.source.version, list(shared))
    included = {spec.split()[0] for fix in fixes for spec in fix.packages}
    linked = {name for found in extensions for name in from_toolkit(found, layout)}
    included |= linked & {package["name"] for package in toolchain.packages}
    licences = metadata.licences(stack, toolchain, included)
    licences |= triton.licence(layout) if manifest.triton else {}
    licences |= portable.licences(layout) if target.is_portable else {}
    info = wheelfile.dist_info(target.distribution, str(manifest.version))
    texts = {
        f"{target.package}/__init__.py": b'"""Compiled ops. ds_prebuilt_ops loads them."""\n',
        target.manifest_path: manifest.dumps().encode(),
        **(portable.bridge() if target.is_portable else {}),
        f"{info}/METADATA": metadata.core_metadata(manifest, list(licences), job.recipes),
        f"{info}/{sbom.PATH}": sbom.document(manifest, included),
        **{f"{info}/licenses/{name}": text for name, text in licences.items()},
    }
    for name, text in texts.items():
        layout.write(f"{PAYLOAD}/{name}", text)

    wheel = {
        "name": target.distribution,
        "version": str(manifest.version),
        "tag": f"{python_tags(target)}-linux_{cell.arch}",
        "variables": layout.environment() | object_cache.configure(job, layout),
        "files": [*texts, *manifest.files],
    }
    old_runtime.write_sources(job.cache, layout, Policy.of(target.glibc, cell.arch))
    (root / "wheel.json").write_text(json.dumps(wheel, indent=1))
    (root / "build.ninja").write_text(graph.finish())
    (root / "pyproject.toml").write_text(_PYPROJECT)
    for module in (pep517_hooks, check_inputs, compile_object, wheelfile):
        shutil.copy(str(module.__file__), root)
    return Project(layout, manifest)


def _target(blueprint: Blueprint, stack: Stack) -> Target:
    """Add what only the downloads tell."""
    if blueprint.target.is_portable:
        return blueprint.target
    torch = read_torch(stack.torch)
    return replace(
        blueprint.target,
        torch_git_version=torch.git_version,
        cxx11_abi=torch.cxx11_abi,
        torch_libraries=torch.libraries,
        deepspeed_fingerprint=stack.source.fingerprint,
    )


def _as_portable(manifest: Manifest, release: str, shared: list[str]) -> Manifest:
    """What is true of one release moves under its name."""
    keys = ("source_sha256", "builders_fingerprint")
    return replace(
        manifest,
        loader=OLDEST_PORTABLE_LOADER,
        shared=shared,
        releases={release: {key: getattr(manifest, key) for key in keys}},
        source_sha256="",
        builders_fingerprint=None,
    )


def _shortcut(blueprint: Blueprint, extension: Extension) -> Shortcut:
    """An op with device code takes none, since comparing that needs a GPU."""
    none = Shortcut()
    return none if gpu_arch(extension) else blueprint.shortcuts.get(extension.name, none)
