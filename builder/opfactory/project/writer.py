"""Lays out a cell's project."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Collection, Iterator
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
from . import object_cache, old_runtime, payload, portable, triton
from .extraction import Extension, extract
from .flags import from_toolkit, gpu_arch
from .graph import Graph
from .layout import NATIVE, OWN, PAYLOAD, Layout
from .objects import Objects
from .policy import Policy

OLDEST_LOADER, OLDEST_PORTABLE_LOADER = "0.1.0", "0.3.0"
"""Raise one when a wheel starts to rely on something that a later loader does."""
_CHOOSES_BY_GPU = "0.3.0"
"""The oldest loader for a wheel that has an op once for each of several generations of GPU."""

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
    python: str = ""
    """The version that runs its hooks in a container."""


@contextlib.contextmanager
def write(
    job: Job, blueprint: Blueprint, stack: Stack, toolchain: Toolchain, known: Collection[str] = ()
) -> Iterator[Project]:
    """Write the project in a folder of its own, and remove that afterwards.

    A part of a portable wheel leaves out the ops whose keys are ``known`` from earlier parts.
    """
    with job.cache.scratch() as root:
        layout = _lay_out(job, root, blueprint.cell.arch, stack, toolchain)
        yield _write(job, layout, blueprint, toolchain, known)


def _lay_out(job: Job, root: Path, arch: str, stack: Stack, toolchain: Toolchain) -> Layout:
    cuda_home = f"toolchain/cuda/targets/{job.recipes.toolchain.machines[arch].cuda_target}"
    layout = Layout(root, arch, cuda_home if "cuda" in toolchain.prefixes else None, stack)
    layout.link(toolchain)
    for name, folder in {NATIVE: job.recipes.native, OWN: Path(__file__).with_name("own")}.items():
        for path in filter(Path.is_file, folder.rglob("*")):
            layout.write(f"{name}/{path.relative_to(folder)}", path.read_bytes())
    return layout


def _write(
    job: Job, layout: Layout, blueprint: Blueprint, toolchain: Toolchain, known: Collection[str]
) -> Project:
    cell, stack, root = blueprint.cell, layout.stack, layout.root
    target, machine = _target(blueprint, stack), job.recipes.toolchain.machines[cell.arch]
    fixes = {name: job.recipes.fix(name, stack.source.version, cell.axes) for name in cell.ops}
    extensions, omitted = extract(job, cell, stack, layout, target.is_portable)
    shared, keys = {}, {}
    if target.is_portable:
        portable.write_headers(layout)
        shared = portable.backends(job, layout)
        extensions = [portable.adapt(found, layout, cell.gpu_arch) for found in extensions]
        keys = {
            found.builder: portable.key(found, layout, fixes[found.name]) for found in extensions
        }
        extensions = [found for found in extensions if keys[found.builder] not in known]
    # nvcc takes the longest, so it should start first.
    extensions.sort(key=lambda found: (not gpu_arch(found), found.name, found.builder))
    objects = Objects(layout, object_cache.Keys.of_cell(toolchain, cell.torch))
    graph = Graph(layout, machine, objects, target.package)
    for name, library in shared.items():
        graph.add_library(name, library)
    # An op that the recipes lack gets the fixes for every op.
    general = job.recipes.fix("", stack.source.version, cell.axes)
    ops = [
        graph.add(found, fixes.get(found.name, general), _shortcut(blueprint, found))
        for found in extensions
    ]
    manifest = Manifest(
        loader=OLDEST_LOADER if len({op.builder for op in ops}) == len(ops) else _CHOOSES_BY_GPU,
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
    included = {spec.split()[0] for op in ops for spec in fixes.get(op.name, general).packages} | {
        name for found in extensions for name in from_toolkit(found, layout)
    }
    texts = payload.texts(job.recipes, layout, toolchain, manifest, included)
    texts |= {portable.KEYS: json.dumps(keys).encode()} if target.is_portable else {}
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
    return Project(layout, manifest, cell.python)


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
