"""Reads the stack in a conda environment file, such as environment.yml."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from . import dependencies
from .dependencies import Indexes
from .found import Result, UnclearError, bad_syntax, knowing, text_of
from .locations import not_pytorchs
from .requirements import Requirements

_TORCH_PACKAGES = {"pytorch", "pytorch-cpu", "pytorch-gpu"}


def read(path: Path) -> list[Result]:
    # Imported late, since every command imports scan.
    from rattler import MatchSpec
    from rattler.exceptions import InvalidMatchSpecError

    text = text_of(path)
    document = load_yaml(text)
    entries = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise bad_syntax(text, "it has no list of `dependencies`, as conda's files do")
    versions: dict[str, str] = {}
    pips = Requirements()
    for entry in entries:
        if isinstance(entry, dict) and list(entry) == ["pip"]:
            if not isinstance(entry["pip"] or [], list):
                raise bad_syntax(text, "its `pip` is not a list")
            pips.add("\n".join(entry["pip"]), path, within="the `pip` list")
            continue
        try:
            spec = MatchSpec(str(entry))
        except InvalidMatchSpecError:
            raise bad_syntax(text, f"{entry!r} is not a conda package") from None
        versions[spec.name.normalized] = spec.version or ""
    if "deepspeed" in versions or pips.wants_deepspeed():
        wanted = dependencies.wanted(pips.listed, Indexes([]), versions.get("python", ""))
        torch = next((versions[name] for name in _TORCH_PACKAGES & set(versions)), "")
        if wanted and torch:
            wanted = replace(wanted, torch=f"=={torch}" if torch[0].isdigit() else torch)
        with knowing(None if "deepspeed" in versions else wanted):
            check_packages(set(versions))
    return pips.stacks(path, versions.get("python", ""))


def check_packages(names: set[str]) -> None:
    """Cells are for the torch and DeepSpeed that pip installs."""
    if names & _TORCH_PACKAGES:
        raise not_pytorchs("conda")
    if "deepspeed" in names:
        raise UnclearError(
            "its DeepSpeed comes from conda, which brings conda's torch. Install both with pip"
        )


def load_yaml(text: str) -> Any:
    """Every value is text, so that 3.10 is never 3.1."""
    try:
        return YAML(typ="base", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise bad_syntax(text, f"it is not valid YAML{where}") from None
