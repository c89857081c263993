"""Takes a project's libraries from an earlier wheel, if that was compiled from the very same.

Many DeepSpeed releases change no op. Their cells then need neither ninja nor auditwheel.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from .. import __version__
from ..cache import Cache, digest, file_sha256
from ..ds_prebuilt_ops.spec.wheelfile import read_wheel
from .layout import NATIVE, PAYLOAD, SOURCE
from .lean import FOLDER
from .writer import Project

# All that the factory writes into a project for its libraries. The rest is in the key's hashes.
_WRITTEN = ("build.ninja", "*.cpp", "obj/**/*", f"{NATIVE}/**/*", f"{FOLDER}/**/*")
_CHECKS = re.compile(r"(?m)^build obj/inputs-.*\n.*\n| obj/inputs-\S+| \|\|")


def key(project: Project) -> str | None:
    """Call it before the build. A user's own stack may change, so it gets none."""
    layout, manifest = project.layout, project.manifest
    paths = (path for pattern in _WRITTEN for path in layout.root.glob(pattern) if path.is_file())
    files = {
        str(path.relative_to(layout.root)): file_sha256(path)
        for path in paths
        if not path.name.startswith("inputs-")
    }
    files["build.ninja"] = _CHECKS.sub("", (layout.root / "build.ninja").read_text())
    tools = [__version__, version("auditwheel"), manifest.toolchain, manifest.target.glibc]
    helper = manifest.triton and file_sha256(layout.root / PAYLOAD / manifest.triton.file)
    return layout.stack.identity and digest([layout.stack.identity, tools, helper, files])


def remember(cache: Cache, key: str, project: Project, wheel: Path) -> None:
    """Note the wheel, and each of DeepSpeed's files that the compilers say they have read."""
    root = project.layout.root
    listed = " ".join(path.read_text() for path in root.glob("obj/*.d"))
    names = {name for name in listed.split() if name.startswith(f"{SOURCE}/")}
    if all((root / name).is_file() for name in names):  # A name with a space has been cut.
        read = {name: file_sha256(root / name) for name in names}
        note = {"wheel": wheel.name, "sha256": file_sha256(wheel), "read": read}
        cache.remember(key, json.dumps(note).encode())


def libraries(
    cache: Cache, key: str, project: Project, published: Callable[[str], bytes]
) -> dict[str, bytes] | None:
    """``published`` reads a file of the index, so the cache need not keep a second copy."""
    root, note = project.layout.root, json.loads(cache.recall(key) or "null")
    if not note or not all(
        (root / name).is_file() and file_sha256(root / name) == sha256
        for name, sha256 in note["read"].items()
    ):
        return None
    data = published(note["wheel"])
    if hashlib.sha256(data).hexdigest() != note["sha256"]:
        return None
    (root / note["wheel"]).write_bytes(data)
    files = read_wheel(root / note["wheel"])
    return {name: data for name, data in files.items() if data.startswith(b"\x7fELF")}
