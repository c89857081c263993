"""Reads the stack of a venv or a conda environment from its files."""

from __future__ import annotations

import re
from pathlib import Path

from ..cell import host_arch
from ..ds_prebuilt_ops.spec.environment import read_deepspeed, read_torch, text_of
from ..ds_prebuilt_ops.spec.names import BUILD_COMMAND
from .found import Found, UnclearError


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def read(prefix: Path) -> list[Found]:
    # conda has a link named python3.1, for old tools.
    sites = [path for path in prefix.glob("lib/*/site-packages") if not path.parent.is_symlink()]
    return [found for site in sorted(sites) for found in _read_site(site, _inherited(prefix, site))]


def _inherited(prefix: Path, site: Path) -> list[Path]:
    settings = dict(re.findall(r"(?m)^([\w-]+) *= *(.*?)\s*$", text_of(prefix / "pyvenv.cfg")))
    if settings.get("include-system-site-packages", "").lower() != "true":
        return []
    base = Path(settings.get("home", "")).parent
    return [base / "lib" / site.parent.name / name for name in ("site-packages", "dist-packages")]


def _read_site(site: Path, inherited: list[Path]) -> list[Found]:
    def package(name: str) -> Path | None:
        folders = (folder / name for folder in (site, *inherited))
        return next((folder for folder in folders if (folder / "__init__.py").is_file()), None)

    torch_folder, deepspeed_folder = package("torch"), package("deepspeed")
    if deepspeed_folder is None and not any(site.glob("deepspeed[-.]*")):
        return []
    if deepspeed_folder is None:
        raise UnclearError(f"its DeepSpeed is an editable install. Use `{BUILD_COMMAND}` there")
    if torch_folder is None:
        raise UnclearError("it has DeepSpeed but no torch")
    torch, deepspeed = read_torch(torch_folder), read_deepspeed(deepspeed_folder)
    if not torch.is_release or "+" in deepspeed.version:
        what = f"DeepSpeed {deepspeed.version}" if torch.is_release else f"torch {torch.version}"
        raise UnclearError(
            f"its {what} is not the project's own release, so no cell of a matrix fits it. "
            f"Use `{BUILD_COMMAND}` there"
        )
    tags = "".join(map(text_of, torch_folder.parent.glob("torch-*.dist-info/WHEEL")))
    arch = next(iter(re.findall("x86_64|aarch64", tags)), host_arch())
    return [Found(deepspeed.version, site.parent.name.removeprefix("python"), torch.version, arch)]
