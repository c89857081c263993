"""Identifies an installed torch by all that an op is compiled and linked against."""

from __future__ import annotations

import base64
import csv
from importlib.metadata import distributions
from pathlib import Path

from ..cache import file_sha256
from ..ds_prebuilt_ops.spec.environment import torch_libraries


def hashes(torch: Path) -> dict[str, str]:
    """Hash its libraries and headers, by their paths in its folder. That takes some seconds."""
    # conda's are links into the environment's include/, which rglob does not follow.
    headers = [path for top in torch.glob("include/*") for path in (top, *top.rglob("*"))]
    paths = [torch / "version.py", *torch_libraries(torch), *headers]
    return {str(path.relative_to(torch)): file_sha256(path) for path in paths if path.is_file()}


def are_as_installed(torch: Path, found: dict[str, str]) -> bool:
    """Whether each of those files came with torch's wheel, and has not been changed since."""
    packages = distributions(name="torch", path=[str(torch.parent)])
    lines = [line for one in packages for line in (one.read_text("RECORD") or "").splitlines()]
    recorded = {row[0]: row[1] for row in csv.reader(lines) if len(row) > 1}
    return all(recorded.get(f"torch/{name}") == _as_recorded(found[name]) for name in found)


def _as_recorded(sha256: str) -> str:
    return f"sha256={base64.urlsafe_b64encode(bytes.fromhex(sha256)).rstrip(b'=').decode()}"
