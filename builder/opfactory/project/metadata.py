"""A binary wheel's core metadata and licences."""

from __future__ import annotations

import json
from dataclasses import asdict
from importlib.metadata import distributions

from ..ds_prebuilt_ops.spec import requires
from ..ds_prebuilt_ops.spec.distribution import REQUIRES_PYTHON, links, package_files
from ..ds_prebuilt_ops.spec.fit import Target
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.manifest import Manifest
from ..ds_prebuilt_ops.spec.names import CELL_LINE, LOADER, PORTABLE_PYTHON, RELEASES_LINE, flavour
from ..provision import conda
from ..provision.stack import Stack
from ..provision.toolchain import Toolchain
from ..recipes import Recipes


def core_metadata(manifest: Manifest, licences: list[str], recipes: Recipes) -> bytes:
    target = manifest.target
    if target.is_portable:
        summary, python, extras = "DeepSpeed ops for any torch", f">={PORTABLE_PYTHON}", []
    else:
        summary = f"DeepSpeed {target.deepspeed} ops for torch {target.torch}+{target.flavour.tag}"
        # The tag names the Python. uv takes one wheel's metadata for that of the whole version.
        python = REQUIRES_PYTHON
        # Only in extras: a plain requirement would let an installer replace the user's torch.
        extras = [
            "Provides-Extra: deepspeed",
            f'Requires-Dist: deepspeed=={target.deepspeed}; extra == "deepspeed"',
            "Provides-Extra: torch",
            f'Requires-Dist: torch{_torch_specifier(target, recipes)}; extra == "torch"',
        ]
    supplements = requires.of_supplements(target.arch, manifest.supplements)
    lines = [
        *_headers(target.distribution, str(manifest.version), summary, licences),
        f"Requires-Python: {python}",
        f"Requires-Dist: {LOADER}>={manifest.loader}",
        *(f"Requires-Dist: {line}" for line in supplements),
        *extras,
        "",
        f"DeepSpeed's ops, prebuilt. Install {LOADER}, which brings this wheel and loads them.",
        "",
        f"Ops: {', '.join(sorted({op.name for op in manifest.ops}))}.",
        "",
        # The resolver reads this through PEP 658, without downloading the wheel.
        CELL_LINE + json.dumps(asdict(target), sort_keys=True),
    ]
    if target.is_portable:
        lines.append(RELEASES_LINE + " ".join(manifest.inputs.get("deepspeed", ())))
    return "\n".join([*lines, ""]).encode()


def of_supplement(name: str, version: str, licences: list[str]) -> bytes:
    lines = _headers(name, version, "GPU code of DeepSpeed's ops", licences)
    lines += ["", f"Install {LOADER}, which brings this wheel where it is needed.", ""]
    return "\n".join(lines).encode()


def _headers(name: str, version: str, summary: str, licences: list[str]) -> list[str]:
    return [
        "Metadata-Version: 2.4",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: {summary}",
        *(f"License-File: {path}" for path in sorted(licences)),
        *links(),
        "Description-Content-Type: text/plain",
    ]


def _torch_specifier(target: Target, recipes: Recipes) -> str:
    release = recipes.torch_releases.get(target.torch)
    if release is None or release.flavours(target.arch).pypi != target.cuda:
        return f"=={target.torch}+{flavour(target.cuda)}"
    # PyPI's wheel has no local part, and a specifier without one admits every flavour.
    others = [name for name in (CPU, *release.flavours(target.arch).cuda) if name != target.cuda]
    return ",".join(
        [f"=={target.torch}", *(f"!={target.torch}+{flavour(name)}" for name in others)]
    )


def licences(stack: Stack, toolchain: Toolchain, libraries: set[str]) -> dict[str, bytes]:
    """Return the licence of everything that has code in the wheel, by path."""
    found = {"opfactory/LICENSE": package_files()["ds_prebuilt_ops/LICENSE"]}
    if not any(stack.source.tree.glob("LICENSE*")):
        # The sdists of old releases only name the Apache licence. Ours is its unchanged text.
        found["deepspeed/LICENSE"] = found["opfactory/LICENSE"]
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
