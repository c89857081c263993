"""Reads the stack of an installed environment from its files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ..cell import host_arch
from ..ds_prebuilt_ops.spec.environment import read_deepspeed, read_torch, text_of
from ..ds_prebuilt_ops.spec.names import BUILD_COMMAND, numbers
from .found import Found, Result, UnclearError, Wanted, knowing, real

SITE_NAMES = ("site-packages", "dist-packages")
_ADDED_SITE = re.compile(r"""addsitedir\(\s*r?["']([^"']+)["']\s*\)""")


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def read(prefix: Path) -> list[Result]:
    """Read a venv or a conda environment."""
    settings = dict(re.findall(r"(?m)^([\w-]+) *= *(.*?)\s*$", text_of(prefix / "pyvenv.cfg")))
    prefixes = [prefix]
    if settings.get("include-system-site-packages", "").lower() == "true":
        prefixes.append(real(Path(settings.get("home", ""))).parent)
    libraries = [prefix / name for name in ("lib", "lib64", "local/lib")]
    # iterdir raises for a folder that cannot be read, where glob would find nothing.
    folders = [one for library in libraries if library.is_dir() for one in library.iterdir()]
    # conda has a link named python3.1, for old tools.
    pythons = {one.name for one in folders if _python_of(one.name) and not one.is_symlink()}
    results: list[Result] = []
    for python in sorted(pythons):
        sites = [site for one in prefixes for site in _sites(one, python)]
        results += _read_sites(sites, _python_of(python))
    # Windows keeps packages there. Reading them is what tells the user so.
    return results or _read_sites([prefix / "Lib/site-packages"], None)


def read_site(site: Path) -> list[Result]:
    """Read a folder of packages outside any venv: a system's, a user's or pip's --target."""
    if not _has_deepspeed(list(_import_path(site, set()))):
        return []
    sites = [site]
    python = _python_of(real(site).parent.name)
    if python:
        prefix = real(site).parent.parent.parent
        # /usr/local's packages add to those of /usr.
        sites += _sites(prefix.parent if prefix.name == "local" else prefix, f"python{python}")
    return _read_sites(sites, python)


def _python_of(folder_name: str) -> str | None:
    match = re.fullmatch(r"python(\d\.\d+t?)", folder_name)
    return match[1] if match else None


def _sites(prefix: Path, python: str) -> list[Path]:
    """In the order in which Python looks. Debian shares lib/python3 among its Pythons."""
    libraries = [f"{name}/{python}" for name in ("local/lib64", "local/lib", "lib64", "lib")]
    return [prefix / one / name for one in (*libraries, "lib/python3") for name in SITE_NAMES]


def _import_path(site: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield a folder of packages, and those that its .pth files add. Their code is never run."""
    if real(site) in seen:
        return
    seen.add(real(site))
    try:
        files = sorted(one for one in site.iterdir() if one.suffix == ".pth" and one.is_file())
    except (FileNotFoundError, NotADirectoryError):
        return
    yield site
    for file in files:
        for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            if line.startswith(("import ", "import\t")):
                for added in _ADDED_SITE.findall(line):
                    yield from _import_path(site / added, seen)
            elif line.strip() and not line.startswith("#"):
                yield site / line.rstrip()


def _package(name: str, folders: list[Path]) -> Path | None:
    return next((one / name for one in folders if (one / name / "__init__.py").is_file()), None)


def _has_deepspeed(folders: list[Path]) -> bool:
    """An editable install may leave only its record."""
    patterns = ("deepspeed-*-info", "deepspeed.egg-*")
    records = (record for one in folders for pattern in patterns for record in one.glob(pattern))
    return _package("deepspeed", folders) is not None or any(records)


def _read_sites(sites: list[Path], python: str | None) -> list[Result]:
    seen: set[Path] = set()
    folders = [folder for site in sites for folder in _import_path(site, seen)]
    if not _has_deepspeed(folders):
        return []
    torch_folder, deepspeed_folder = _package("torch", folders), _package("deepspeed", folders)
    if deepspeed_folder is None or (deepspeed_folder.parent / "op_builder").is_dir():
        raise UnclearError(f"its DeepSpeed is an editable install. Use `{BUILD_COMMAND}` there")
    if torch_folder is None:
        raise UnclearError("it has DeepSpeed but no torch. Install torch there")
    torch, deepspeed = read_torch(torch_folder), read_deepspeed(deepspeed_folder)
    if not torch.is_release or "+" in deepspeed.version:
        what = f"DeepSpeed {deepspeed.version}" if torch.is_release else f"torch {torch.version}"
        release = ".".join(map(str, numbers(torch.version)[:3]))
        wanted = Wanted(f"=={deepspeed.version}", f"=={release}", python or "", torch.cuda)
        with knowing(wanted):
            raise UnclearError(
                f"its {what} is not the project's own release, so no cell of a matrix fits it. "
                f"Use `{BUILD_COMMAND}` there"
            )
    tags = "".join(map(text_of, torch_folder.parent.glob("torch-*.dist-info/WHEEL")))
    if re.search("-(win_|macosx_)", tags):
        raise UnclearError("its torch is not for Linux, and the factory builds only for Linux")
    if python is None:
        tag = re.search(r"-cp3(\d+t?)-", tags)
        if tag is None:
            raise UnclearError("it does not tell the Python. Scan an environment that uses it")
        python = f"3.{tag[1]}"
    arch = next(iter(re.findall("x86_64|aarch64", tags)), host_arch())
    return [Found(deepspeed.version, python, torch.version, arch)]
