"""Stand-ins to link against, for the oldest C++ runtime that the manylinux tag allows.

Each has only the symbols of the compiler's own library that existed then. What an op needs
beyond them is linked statically, as in the manylinux images.
"""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from ..cache import Cache, digest, file_sha256
from ..ds_prebuilt_ops.spec.names import numbers
from ..provision.toolchain import cxx_runtime
from .layout import RUNTIME, Layout
from .policy import Policy

LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1")

_KINDS = {
    "STT_FUNC": (".text", "function"),
    "STT_OBJECT": (".data", "object"),
    "STT_TLS": ('.section .tdata,"awT"', "tls_object"),
}


def write_sources(cache: Cache, layout: Layout, policy: Policy) -> None:
    originals = cxx_runtime(layout.root / "toolchain/gcc", layout.arch)
    for name in LIBRARIES:
        library = originals / name
        key = digest([file_sha256(Path(__file__)), file_sha256(library), policy.symbol_versions])
        if (texts := cache.recall(key)) is None:  # Reading its symbols takes half a second.
            texts = json.dumps(_sources(library, policy)).encode()
            cache.remember(key, texts)
        for suffix, text in zip((".s", ".map"), json.loads(texts), strict=True):
            layout.write(f"{RUNTIME}/{name}{suffix}", text.encode())


def _sources(library: Path, policy: Policy) -> tuple[str, str]:
    """Return the assembly and the version script of a stand-in for ``library``."""
    assembly, by_version = [], defaultdict(list)
    for name, (version, kind) in sorted(_old_symbols(library, policy).items()):
        section, marker = _KINDS[kind]
        assembly.append(f"{section}\n.globl {name}\n.type {name},%{marker}\n{name}: .zero 8\n")
        by_version[version].append(f" {name};\n")
    script = (f"{version} {{\n{''.join(names)}}};\n" for version, names in by_version.items())
    return "".join(assembly), "".join(script)


def _old_symbols(library: Path, policy: Policy) -> dict[str, tuple[str, str]]:
    """Return each symbol's newest allowed version, which was its default then, and its kind."""
    found: dict[str, tuple[str, str]] = {}
    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        definitions = elf.get_section_by_name(".gnu.version_d").iter_versions()
        versions = {entry["vd_ndx"]: next(names).name for entry, names in definitions}
        for symbol, index in zip(
            elf.get_section_by_name(".dynsym").iter_symbols(),
            elf.get_section_by_name(".gnu.version").iter_symbols(),
            strict=True,
        ):
            kind = symbol["st_info"]["type"]
            if isinstance(index["ndx"], str) or isinstance(symbol["st_shndx"], str):
                continue  # Unversioned, undefined, or the name of a version itself.
            version = versions[index["ndx"] & 0x7FFF]
            earlier = found.get(symbol.name, ("", ""))[0]
            if kind in _KINDS and policy.allows(version) and numbers(version) >= numbers(earlier):
                found[symbol.name] = version, kind
    return found
