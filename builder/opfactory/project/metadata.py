"""A binary wheel's core metadata and licences."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib.metadata import distributions

from ..provision import conda
from ..provision.stack import Stack
from ..provision.toolchain import Toolchain
from ..recipes import Recipes
from ..runtime.distribution import REQUIRES_PYTHON, package_files
from ..runtime.fit import Target
from ..runtime.manifest import Manifest
from ..runtime.names import BINARY, CELL_LINE, LOADER, flavour


def core_metadata(manifest: Manifest, licences: list[str], recipes: Recipes) -> bytes:
    cell = manifest.cell
    lines = [
        "Metadata-Version: 2.4",
        f"Name: {BINARY}",
        f"Version: {manifest.version}",
        f"Summary: DeepSpeed {cell.deepspeed} ops for torch {cell.torch}+{flavour(cell.cuda)}",
        *(f"License-File: {name}" for name in sorted(licences)),
        # The tag names the Python. uv takes one wheel's metadata for that of the whole version.
        f"Requires-Python: {REQUIRES_PYTHON}",
        f"Requires-Dist: {LOADER}>={manifest.loader}",
        # Only in extras: a plain requirement would let an installer replace the user's torch.
        "Provides-Extra: deepspeed",
        f'Requires-Dist: deepspeed=={cell.deepspeed}; extra == "deepspeed"',
        "Provides-Extra: torch",
        f'Requires-Dist: torch{_torch_specifier(cell, recipes)}; extra == "torch"',
        "Description-Content-Type: text/plain",
        "",
        f"Compiled ops that {LOADER} loads: {', '.join(sorted({op.name for op in manifest.ops}))}.",
        "",
        # The resolver reads this through PEP 658, without downloading the wheel.
        CELL_LINE + json.dumps(asdict(cell), sort_keys=True),
    ]
    return "\n".join([*lines, ""]).encode()


def _torch_specifier(cell: Target, recipes: Recipes) -> str:
    release = recipes.torch_releases.get(cell.torch)
    if release is None or release.flavours(cell.arch).pypi != cell.cuda:
        return f"=={cell.torch}+{flavour(cell.cuda)}"
    # PyPI's wheel has no local part, and a specifier without one admits every flavour.
    others = [name for name in ("cpu", *release.flavours(cell.arch).cuda) if name != cell.cuda]
    return ",".join([f"=={cell.torch}", *(f"!={cell.torch}+{flavour(name)}" for name in others)])


def licences(stack: Stack, toolchain: Toolchain, libraries: set[str]) -> dict[str, bytes]:
    """Return the licence of everything that has code in the wheel, by path."""
    found = {"opfactory/LICENSE": package_files()["ds_prebuilt_ops/LICENSE"]}
    for path in (*stack.source.tree.glob("LICENSE*"), *stack.source.tree.glob("*NOTICE*")):
        found[f"deepspeed/{path.name}"] = path.read_bytes()
    # torch's and pybind11's headers are compiled into every op.
    for torch in distributions(name="torch", path=[str(stack.torch.parent)]):
        for name in ("LICENSE", "NOTICE", "third_party/pybind11/LICENSE"):
            text = torch.read_text(f"licenses/{name}") or torch.read_text(name)
            if text:
                found[f"torch/{name}"] = text.encode()
    roles = {package["name"]: package["role"] for package in toolchain.packages}
    for package in libraries:
        texts = conda.licences(toolchain.prefixes[roles[package]], package)
        found |= {f"{package}/{name}": text for name, text in texts.items()}
    if "wheels" in toolchain.prefixes:
        for info in toolchain.prefixes["wheels"].path.glob("*.dist-info"):
            name = info.name.partition("-")[0]
            found |= {f"{name}/{path.name}": path.read_bytes() for path in info.rglob("LICENSE*")}
    return found
