"""Lays out the project of one part of a cell."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..blueprint import Part
from ..cache import digest
from ..ds_prebuilt_ops.spec import wheelfile
from ..ds_prebuilt_ops.spec.filenames import python_tags
from ..ds_prebuilt_ops.spec.manifest import BASELINE, Manifest
from ..job import Job
from ..provision.materials import Materials
from ..recipes import Fix
from ..scripts import check_inputs, compile_object, pep517_hooks
from . import object_cache, old_runtime, payload, sources, triton
from .bindings import BINDINGS, Binding
from .extraction import Extension, Extraction, extract
from .flags import from_toolkit, gpu_arch
from .graph import Graph
from .layout import NATIVE, OWN, PAYLOAD, Layout
from .objects import Objects, Variant
from .policy import Policy

FRONT_FILES = ("pyproject.toml", "pep517_hooks.py", "wheelfile.py")
"""All that a build frontend needs, given the setting `folder`."""
KEYS = "keys.json"
"""In a part's package: the keys of its ``own`` ops, and of the ``known`` and ``failed`` ones."""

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
    binding: Binding
    ops_of_steps: dict[str, list[str]]
    """For an output of the graph, the keys of the ops whose own code it is made of."""


def op_keys(job: Job, part: Part, materials: Materials) -> list[str]:
    """Parts in which an op has the same key have the same version of it."""
    with job.cache.scratch() as root:
        return list(
            _extract(job, part, materials, _lay_out(job, root, part.cell.arch, materials))[0]
        )


@contextlib.contextmanager
def write(
    job: Job,
    part: Part,
    materials: Materials,
    known: Collection[str] = (),
    failed: Mapping[str, str] | None = None,
    is_first: bool = True,
) -> Iterator[Project]:
    """Write the project in a folder of its own, and remove that afterwards.

    It leaves out the ops whose keys are ``known`` from earlier parts, or have ``failed`` for that
    cause. Only a cell's first part has the libraries that all ops use.
    """
    with job.cache.scratch() as root:
        layout = _lay_out(job, root, part.cell.arch, materials)
        yield _write(job, part, materials, layout, known, failed or {}, is_first)


def _lay_out(job: Job, root: Path, arch: str, materials: Materials) -> Layout:
    cuda_home = f"toolchain/cuda/targets/{job.recipes.toolchain.machines[arch].cuda_target}"
    has_cuda = "cuda" in materials.toolchain.prefixes
    layout = Layout(root, arch, cuda_home if has_cuda else None, materials.stack)
    layout.link(materials.toolchain)
    own = Path(__file__).parents[1] / "native"
    for name, folder in {NATIVE: job.recipes.native, OWN: own}.items():
        for path in filter(Path.is_file, folder.rglob("*")):
            layout.write(f"{name}/{path.relative_to(folder)}", path.read_bytes())
    return layout


def _fix(job: Job, part: Part, layout: Layout, extension: Extension) -> Fix:
    return job.recipes.fix(extension.name, layout.stack.source.version, part.cell.axes)


def _extract(
    job: Job, part: Part, materials: Materials, layout: Layout
) -> tuple[dict[str, Extension], Extraction]:
    """Return the extensions by key, as the part's binding has adapted them."""
    binding = BINDINGS[part.binding]
    found = extract(job, part, layout, binding.is_for_any_torch, materials.identity)
    # nvcc takes the longest, so it should start first.
    ordered = sorted(found.extensions, key=lambda one: (not gpu_arch(one), one.name, one.builder))
    adapted = (binding.adapt(one, layout) for one in ordered)
    return {_key(one, layout, _fix(job, part, layout, one)): one for one in adapted}, found


def _write(
    job: Job,
    part: Part,
    materials: Materials,
    layout: Layout,
    known: Collection[str],
    failed: Mapping[str, str],
    is_first: bool,
) -> Project:
    cell, target, binding = part.cell, part.target, BINDINGS[part.binding]
    source, toolchain = materials.stack.source, materials.toolchain
    machine = job.recipes.toolchain.machines[cell.arch]

    def fix(extension: Extension) -> Fix:
        return _fix(job, part, layout, extension)

    every, found = _extract(job, part, materials, layout)
    for name in sorted(found.omitted.keys() - dict(part.cell.omitted).keys()):
        job.progress(f"leaving out {name}: {found.omitted[name]}")
    own = {key: one for key, one in every.items() if key not in known and key not in failed}
    shared = binding.prepare(layout, materials.python_headers if is_first else {})

    baseline = Variant(BASELINE, machine.instruction_sets[BASELINE])
    objects = Objects(layout, object_cache.Keys.of_cell(toolchain, cell.torch), baseline)
    graph = Graph(layout, machine, objects, target.package)
    for name, library in shared.items():
        graph.add_library(name, library)
    manifest = Manifest(
        loader=binding.oldest_loader,
        cell=target,
        revision=cell.revision,
        instruction_sets=list(machine.instruction_sets),
        cpu_probe=graph.cpu_probe,
        gpu_arch=list(cell.gpu_arch),
        ops=[graph.add(key, one, fix(one)) for key, one in own.items()],
        omitted=found.omitted,
        hashes={},
        toolchain=toolchain.packages,
        source_sha256=source.sha256,
        inputs=part.inputs,
        triton=triton.build_helper(job, layout),
        builders_fingerprint=source.builders,
        shared=list(shared),
    )
    manifest = binding.describe(manifest, layout)
    for release in manifest.releases if part.may_lack_ops else ():
        refused = {release: found.refused} if found.refused else {}
        unknown = {release: found.unknown} if found.unknown else {}
        manifest = replace(manifest, failed=refused, unknown=unknown)

    included = binding.packages(manifest)
    for one in own.values():
        included |= {spec.split()[0] for spec in fix(one).packages} | from_toolkit(one, layout)
    texts = payload.texts(
        job.recipes, layout, toolchain, manifest, included, binding.licences(layout)
    )
    keys = {
        "own": list(own),
        "known": [key for key in every if key in known],
        "failed": {key: [every[key].name, cause] for key, cause in failed.items()},
    }
    texts[f"{target.package}/{KEYS}"] = json.dumps(keys).encode()
    _write_files(job, layout, manifest, texts, graph)
    return Project(layout, manifest, binding, graph.ops_of_steps)


def _key(extension: Extension, layout: Layout, fix: Fix) -> str:
    read = [sources.hashes(extension, layout), sources.absent(extension, layout)]
    return digest([asdict(extension), read, fix.instruction_sets])


def _write_files(
    job: Job, layout: Layout, manifest: Manifest, texts: dict[str, bytes], graph: Graph
) -> None:
    target = manifest.target
    wheel = {
        "name": target.distribution,
        "version": str(manifest.version),
        "tag": f"{python_tags(target)}-linux_{target.arch}",
        "variables": layout.environment() | object_cache.configure(job, layout),
        "files": [*texts, *manifest.files],
    }
    for name, text in texts.items():
        layout.write(f"{PAYLOAD}/{name}", text)
    old_runtime.write_sources(job.cache, layout, Policy.of(target.glibc, target.arch))
    layout.write("wheel.json", json.dumps(wheel, indent=1).encode())
    layout.write("build.ninja", graph.finish().encode())
    layout.write("pyproject.toml", _PYPROJECT.encode())
    for module in (pep517_hooks, check_inputs, compile_object, wheelfile):
        shutil.copy(str(module.__file__), layout.root)
