"""Keeps the module names of earlier releases importable. Nothing reads it until one is imported."""

from __future__ import annotations

import importlib.abc
import importlib.util
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "attach": ["patches.builders", "patches"],
    "autotune": ["patches.autotune"],
    "cpu_vendor": ["patches.cpu_vendor"],
    "described": ["resolver.described"],
    "distribution": ["spec.distribution"],
    "environment": ["spec.environment"],
    "fit": ["spec.fit"],
    "gpu": ["loading.gpu"],
    "installed": ["loading.installed"],
    "installers": ["resolver.installers"],
    "loader": ["loading.load"],
    "manifest": ["spec.manifest"],
    "names": ["spec.names"],
    "repair": ["resolver.repair"],
    "resolution": ["resolver.query"],
    "simple": ["resolver.simple"],
    "spec.frozen": ["retired"],
    "urls": ["spec.urls"],
    "web": ["resolver.web"],
    "wheelfile": ["spec.wheelfile"],
}
"""Each old name, and the modules that now hold its contents. Submodules move with their package."""

_RENAMED = {"AttachingLoader": "PatchingLoader"}
_OWN = {"__name__", "__loader__", "__spec__", "__package__", "__path__"}


def find(package: str, table: Mapping[str, Sequence[str]], name: str) -> ModuleSpec | None:
    for old, homes in table.items():
        if f"{name}.".startswith(f"{package}.{old}."):
            rest = name[len(f"{package}.{old}") :]
            modules = [f"{package}.{home}{rest}" for home in homes]
            if importlib.util.find_spec(modules[0]) is not None:
                # As a package with no folder, its submodules are looked up here too.
                return ModuleSpec(name, _Copier(modules), is_package=True)
    return None


class _Copier(importlib.abc.Loader):
    def __init__(self, modules: list[str]) -> None:
        self._modules = modules

    def exec_module(self, module: ModuleType) -> None:
        own = vars(module)
        for name in reversed(self._modules):
            contents = vars(importlib.import_module(name))
            own.update({key: value for key, value in contents.items() if key not in _OWN})
        own.update({old: own[new] for old, new in _RENAMED.items() if new in own})
