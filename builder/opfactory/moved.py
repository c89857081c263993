"""Keeps the module names of earlier releases importable."""

from __future__ import annotations

from importlib.machinery import ModuleSpec

MOVED = {
    "backlog": ["farm.backlog"],
    "cluster": ["farm.cluster"],
    "engine": ["backends.engine"],
    "fanout": ["farm.fanout"],
    "index.companions": ["companions", "retired"],
    "inputs": ["provision.inputs", "index.changes"],
    "lock": ["cache.lockfile"],
    "manylinux": ["backends.audit", "ds_prebuilt_ops.spec.filenames"],
    "policy": ["project.policy"],
    "process": ["system.process"],
    "project.shortcuts": ["project.lean", "project.sharing", "retired"],
    "record": ["index.record"],
    "resources": ["system.resources"],
    "runtime": ["ds_prebuilt_ops"],
    "sbom": ["project.sbom"],
    "schema": ["matrix.schema"],
    "scripts.cell_backend": ["scripts.pep517_hooks"],
    "shards": ["farm.shards"],
    "updates": ["farm.outdated"],
    "upkeep": ["cache.pruning"],
    "upstream": ["farm.releases"],
    "yamlfile": ["recipes.yamlfile"],
}
"""Each old name, and the modules that now hold its contents. Submodules move with their package."""


class Finder:
    """The last finder, so it is asked only for modules that do not exist."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("opfactory."):
            return None
        from .ds_prebuilt_ops.moved import find

        return find("opfactory", MOVED, name)
