"""A binary wheel's bill of materials: CycloneDX, placed as PEP 770 says.

It has no serial number and no time, so that the same inputs give the same bytes.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any
from urllib.parse import quote

from ..ds_prebuilt_ops.spec.manifest import FORK_MARK, Manifest
from ..ds_prebuilt_ops.spec.names import flavour

PATH = "sboms/opfactory.cdx.json"


def document(manifest: Manifest, included: Collection[str]) -> bytes:
    """``included`` names the conda-forge packages that the ops bundle, or compile in."""
    target = manifest.target
    wheel = _component("pypi", target.distribution, str(manifest.version), "")
    releases = {name: found["source_sha256"] for name, found in manifest.releases.items()}
    releases = releases or {target.deepspeed: manifest.source_sha256}
    components = [_component("pypi", "deepspeed", *release) for release in releases.items()]
    for name, component in zip(releases, components, strict=True):
        if FORK_MARK in name or not target.deepspeed_is_release:
            component["modified"] = True
    # Its headers are compiled in. Its libraries are not in the wheel.
    headers = manifest.inputs.get("torch_headers")
    torch = f"{headers}+cpu" if headers else f"{target.torch}+{flavour(target.cuda)}"
    components.append(_component("pypi", "torch", torch, ""))
    tools = {}
    if manifest.triton:
        components.append(_component("pypi", "triton", manifest.triton.version, ""))
    for package in manifest.toolchain:
        kind = "pypi" if package["role"] == "wheels" else "conda"
        found = _component(kind, package["name"], package["version"], package["sha256"])
        if package["name"] in included or kind == "pypi":
            components.append(found)
        elif package["role"] not in ("libraries", "torch-headers"):
            # Parts of the compilers' static runtimes are linked in.
            tools[found["purl"]] = found
    bill = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": wheel, "tools": {"components": list(tools.values())}},
        "components": components,
        "dependencies": [{"ref": wheel["purl"], "dependsOn": [c["purl"] for c in components]}],
    }
    return json.dumps(bill, indent=1).encode()


def _component(kind: str, name: str, version: str, sha256: str) -> dict[str, Any]:
    channel = "?channel=conda-forge" if kind == "conda" else ""
    purl = f"pkg:{kind}/{name}@{quote(version)}{channel}"
    hashes = {"hashes": [{"alg": "SHA-256", "content": sha256}]} if sha256 else {}
    names = {"name": name, "version": version, "purl": purl, "bom-ref": purl}
    return {"type": "library", **names, **hashes}
