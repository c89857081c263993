"""The files of a wheel that are not compiled."""

from __future__ import annotations

from ..ds_prebuilt_ops.spec.manifest import EXCERPT, Manifest
from ..ds_prebuilt_ops.spec.wheelfile import dist_info
from ..provision.toolchain import Toolchain
from ..recipes import Recipes
from . import metadata, sbom, triton
from .layout import Layout


def texts(
    recipes: Recipes,
    layout: Layout,
    toolchain: Toolchain,
    manifest: Manifest,
    libraries: set[str],
    more_licences: dict[str, bytes],
) -> dict[str, bytes]:
    """``libraries`` names those that the ops bundle or compile in."""
    target = manifest.target
    included = libraries & {package["name"] for package in toolchain.packages}
    licences = metadata.licences(layout.stack, toolchain, included) | more_licences
    licences |= triton.licence(layout) if manifest.triton else {}
    return {
        f"{target.package}/__init__.py": b'"""Compiled ops. ds_prebuilt_ops loads them."""\n',
        **descriptions(recipes, manifest, licences, included),
    }


def descriptions(
    recipes: Recipes, manifest: Manifest, licences: dict[str, bytes], included: set[str]
) -> dict[str, bytes]:
    info = dist_info(manifest.target.distribution, str(manifest.version))
    # A fork may carry a release's version, and have ops that the release's excerpt would lack.
    has_excerpts = len(manifest.releases) == len(manifest.published_releases) > 1
    releases = manifest.releases if has_excerpts else {}
    excerpts = {
        f"{manifest.target.package}/{EXCERPT.format(one)}": manifest.excerpt(one).dumps().encode()
        for one in releases
    }
    return {
        manifest.target.manifest_path: manifest.dumps().encode(),
        **excerpts,
        f"{info}/METADATA": metadata.core_metadata(manifest, list(licences), recipes),
        f"{info}/{sbom.PATH}": sbom.document(manifest, included),
        **{f"{info}/licenses/{name}": text for name, text in licences.items()},
    }
