"""Tells torch's flavour from where it comes from."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from .found import Found, NotPinnedError
from .locations import not_pytorchs

PYPI_INDEX = "https://pypi.org/simple"
_PYTORCH_INDEXES = ("https://download.pytorch.org/whl", "https://download-r2.pytorch.org/whl")
_FLAVOUR = re.compile(r"cpu|cu\d+|rocm[\d.]+|xpu")


def torch_with_flavour(found: Found, mirror: str) -> str:
    """Return the version, with its flavour after a + unless it is PyPI's."""
    if "+" in found.torch:
        return found.torch
    urls = [found.torch_wheel] if found.torch_wheel else found.indexes
    folders = {_folder_in(index, url) for index in (*_PYTORCH_INDEXES, mirror) for url in urls}
    # A release is never among the nightlies.
    flavours = [folder for folder in folders if folder is not None and folder != "nightly"]
    if len(flavours) == 1 and _FLAVOUR.fullmatch(flavours[0]):
        return f"{found.torch}+{flavours[0]}"
    pin = f"Pin torch=={found.torch}+FLAVOUR"
    if flavours:
        raise NotPinnedError(f"PyTorch's indexes that it names have several flavours. {pin}")
    if found.torch_wheel and urlsplit(found.torch_wheel).hostname != "files.pythonhosted.org":
        raise not_pytorchs("a wheel whose name has no flavour")
    # Any other index is taken to pass on PyPI's torch, unless it is named for a flavour.
    if found.indexes and all(any(map(_FLAVOUR.fullmatch, _parts(url))) for url in found.indexes):
        raise NotPinnedError(
            f"its torch comes from {found.indexes[0]}, which may not hold PyTorch's releases. "
            f"{pin}, or name that mirror as `index` in torch.add.yaml, in OPFACTORY_RECIPES"
        )
    return found.torch


def _folder_in(index: str, url: str) -> str | None:
    """Such as cu128. It is empty for the index itself, and None for a URL outside the index."""
    root, parts = _parts(index), _parts(url)
    if parts[: len(root)] != root:
        return None
    return next((part for part in parts[len(root) :] if part != "test"), "")


def _parts(url: str) -> list[str]:
    """The host and the folders. Neither the scheme nor a password makes it another index."""
    split = urlsplit(url)
    host = split.netloc.rpartition("@")[2].lower()
    return [part for part in (host, *split.path.split("/")) if part]
