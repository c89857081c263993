"""Where things are in a project's folder.

The toolchain and torch are linked into it, and commands name them by relative paths. So no
path of the build machine reaches a compiler, and none can end up in a binary.
"""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import ninja

from ..provision.stack import Stack
from ..provision.toolchain import Toolchain, triple
from ..system.process import bare_environment

SOURCE = "source"
SITE = "site"
PYTHON_HEADERS = "toolchain/python-headers"
TORCH_HEADERS = "toolchain/torch-headers/include"
TORCH_LIBRARIES = "toolchain/torch-libraries"
NATIVE = "native"
OWN = "own"
"""The factory's own C and C++ files. Those in NATIVE come from the recipes."""
PAYLOAD = "payload"
LIBRARIES = "toolchain/libraries"
WHEELS = "toolchain/wheels"
OTHER_HEADERS = "toolchain/headers"
RUNTIME = "obj/runtime"
APART = "obj/apart"


@dataclass(frozen=True)
class Layout:
    root: Path
    arch: str
    cuda_home: str | None
    stack: Stack
    looked_up: dict[str, tuple[Path, str | None]] = field(default_factory=dict, compare=False)
    """For sources.py, which asks for the same paths often: each one's real path and text."""

    def link(self, toolchain: Toolchain) -> None:
        links = {f"toolchain/{role}": prefix.path for role, prefix in toolchain.prefixes.items()}
        links |= {SITE: self.stack.torch.parent, PYTHON_HEADERS: self.stack.headers}
        links |= {f"{TORCH_LIBRARIES}/{name}": path for name, path in self.stack.libraries.items()}
        for name, path in self.stack.libraries.items():  # The names that -l looks for.
            links.setdefault(f"{TORCH_LIBRARIES}/{name.partition('.so')[0]}.so", path)
        for folder in (TORCH_LIBRARIES, "home"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, target in links.items():
            (self.root / name).symlink_to(target)
        # A copy, as a container sees nothing outside the cache.
        shutil.copy(Path(ninja.BIN_DIR, "ninja"), self.root / "toolchain/ninja")
        self.stack.source.copy_to(self.root / SOURCE)

    @property
    def bundleable(self) -> list[Path]:
        """The shared libraries that the recipes supply, for ops to link and the wheel to bundle."""
        patterns = (f"{LIBRARIES}/lib/*.so", f"{WHEELS}/*/*.so")
        return [path for pattern in patterns for path in sorted(self.root.glob(pattern))]

    @property
    def toolkit_libraries(self) -> list[Path]:
        """What ops link when torch lacks it, as 2.16 lacks cuRAND. The wheel bundles those too."""
        return sorted((self.root / self.cuda_home).glob("lib/*.so")) if self.cuda_home else []

    @property
    def built_libraries(self) -> list[Path]:
        """Those that hold only device code, once they are built. The wheel bundles them too."""
        return sorted(self.root.glob(f"{APART}/*.so"))

    def include_dir(self, folder: str) -> str:
        """Link a folder of headers in, if it is outside: conda keeps torch's in its include/."""
        path = self.relative(folder)
        if not os.path.isabs(path):
            return path
        links = self.root / OTHER_HEADERS
        links.mkdir(exist_ok=True)
        known = {os.readlink(link): link for link in links.iterdir()}
        link = known.get(path, links / str(len(known)))
        if path not in known:
            link.symlink_to(path)
        return self.relative(str(link))

    def write(self, name: str, data: bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def tool(self, name: str) -> str:
        return f"toolchain/gcc/bin/{triple(self.arch)}-{name}"

    def compiler(self, source: str) -> str:
        return "toolchain/cuda/bin/nvcc" if source.endswith(".cu") else self.tool("g++")

    @property
    def binutils(self) -> str:
        """The folder in which ``strip`` and its kin have their plain names."""
        return f"toolchain/gcc/{triple(self.arch)}/bin"

    def relative(self, text: str) -> str:
        if (self.root / LIBRARIES).exists():  # A builder may have followed the link.
            text = text.replace(str((self.root / LIBRARIES).resolve()), LIBRARIES)
        return text.replace(f"{self.root}{os.sep}", "")

    def environment(self) -> dict[str, str]:
        # The system's folders come last, for the shell and the small tools that nvcc calls.
        gcc = self.root / "toolchain/gcc/bin"
        return bare_environment(self.root / "home", gcc, os.defpath)
