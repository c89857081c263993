"""Reads the stack of each environment in a pixi.lock, on each of its Linux platforms."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from . import conda, locations
from .found import Found, Result, UnclearError, text_of
from .locks import check_format

_NEWEST_FORMAT = 7
_ARCHS = {"linux-64": "x86_64", "linux-aarch64": "aarch64"}


def read(path: Path) -> list[Result]:
    # rattler's reader refuses a whole lock for one incomplete record, and file names tell enough.
    lock = conda.load_yaml(text_of(path))
    check_format(lock["version"], _NEWEST_FORMAT)
    names = {
        record.get("pypi") or record.get("url") or record.get("path"): record.get("name")
        for record in lock.get("packages") or ()
    }
    subdirs = {one["name"]: one.get("subdir", one["name"]) for one in lock.get("platforms", ())}
    results: list[Result] = []
    elsewhere = set()
    for name, environment in lock["environments"].items():
        for platform, entries in environment["packages"].items():
            condas, pips = _packages(entries, "conda", names), _packages(entries, "pypi", names)
            if "deepspeed" not in condas | pips:
                continue
            arch = _ARCHS.get(subdirs.get(platform, platform))
            if arch is None:
                elsewhere.add(platform)
                continue
            try:
                results.append(_stack(condas, pips, arch))
            except UnclearError as error:
                results.append(UnclearError(f"in its environment {name}, {error}"))
    if elsewhere and not results:
        raise UnclearError(
            f"it locks DeepSpeed only for {', '.join(sorted(elsewhere))}. Add linux-64 to platforms"
        )
    return results


def _packages(entries: list[Any], kind: str, names: dict[str, str]) -> dict[str, str]:
    """The location of each package of one kind, by its name."""
    urls = [entry[kind] for entry in entries if kind in entry]
    return {canonicalize_name(names.get(url) or _name_at(url, kind)): url for url in urls}


def _name_at(url: str, kind: str) -> str:
    if kind == "conda":  # NAME-VERSION-BUILD.conda
        return locations.file_name(url).rsplit("-", 2)[0]
    return locations.package_at(url)


def _stack(condas: dict[str, str], pips: dict[str, str], arch: str) -> Found:
    conda.check_packages(set(condas))
    python = re.match(r"python-(3\.\d+)\.", locations.file_name(condas.get("python", "")))
    if python is None or "torch" not in pips:
        raise UnclearError("it locks DeepSpeed without Python or torch. Run `pixi lock`")
    if re.search(r"_cp3\d+t\.", condas["python"]):
        raise UnclearError("its Python is free-threaded. The factory builds for the ordinary one")
    deepspeed, torch = pips["deepspeed"], pips["torch"]
    if not _is_from_index(deepspeed):
        raise locations.not_deepspeeds()
    file = locations.file_name(deepspeed)
    version = (parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename)(file)[1]
    indexes, wheel = ((torch,), "") if _is_from_index(torch) else ((), torch)
    wheel = wheel.removeprefix("direct+")
    return Found(str(version), python[1], locations.torch_version(torch), arch, indexes, wheel)


def _is_from_index(location: str) -> bool:
    """pixi marks any other URL with direct+ or git+."""
    return location.startswith(("https://", "http://"))
