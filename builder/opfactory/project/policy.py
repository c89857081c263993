"""What a manylinux tag lets a wheel expect of the system, from auditwheel's own table."""

from __future__ import annotations

import json
from dataclasses import dataclass
from importlib import resources

NEVER_BUNDLED = ("libcuda.so.1", "libgomp.so.1")
"""The first is the GPU driver's. The second must be the one that torch has loaded."""


@dataclass(frozen=True)
class Policy:
    name: str
    libraries: list[str]
    symbol_versions: dict[str, list[str]]

    @classmethod
    def of(cls, glibc: str, arch: str) -> Policy:
        text = resources.files("auditwheel").joinpath("policy/manylinux-policy.json").read_text()
        name = f"manylinux_{glibc.replace('.', '_')}"
        found = next(policy for policy in json.loads(text) if policy["name"] == name)
        return cls(name, found["lib_whitelist"], found["symbol_versions"][arch])

    def allows(self, symbol_version: str) -> bool:
        """Whether every such system has a version like GLIBCXX_3.4.22, if it is the system's."""
        family, _, number = symbol_version.partition("_")
        return number in self.symbol_versions.get(family, [number])
