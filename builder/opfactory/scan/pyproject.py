"""Reads the stacks that a pyproject.toml pins, also in the tables of uv, Poetry and PDM."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from . import dependencies, machines
from .dependencies import Dependency, Indexes, wants_deepspeed
from .flavours import PYPI_INDEX
from .found import NotPinnedError, NotUnderstoodError, Result, UnclearError, bad_syntax, text_of

_Table = dict[str, Any]
_Groups = dict[str, list[Dependency]]
"""By the name of an extra or a group. What is always installed is under `_MAIN`."""

_MAIN = ""
_TOOLS_READ = ("uv", "poetry", "pdm")


def read(path: Path) -> list[Result]:
    text = text_of(path)
    try:
        document = tomli.loads(text)
        groups = _groups(document)
    except ValueError as error:
        raise bad_syntax(text, f"it is damaged ({str(error).splitlines()[0]})") from None
    project, tools = document.get("project", {}), document.get("tool", {})
    poetry = tools.get("poetry", {}).get("dependencies", {})
    pythons = project.get("requires-python") or poetry.get("python", "")
    results: list[Result] = []
    for names in _choices(groups):
        listed = [one for name in names for one in groups[name]]
        listed = _with_uv_settings(listed, tools.get("uv", {}), names)
        try:
            results.append(dependencies.stack(path, listed, _indexes(tools), pythons))
        except UnclearError as error:
            chosen = " and ".join(sorted(names - {_MAIN}))
            results.append(error.about(f"with {chosen}") if chosen else error)
    if results and "pixi" in tools:
        # pixi's table can take torch from conda, or from an index of its own.
        raise NotPinnedError("its [tool.pixi] is not read. Scan its pixi.lock")
    for name, table in tools.items():
        if name not in _TOOLS_READ and _depends_on_deepspeed(table):
            results.append(NotPinnedError(f"its [tool.{name}] is not read. Scan a lock"))
    is_dynamic = {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ()))
    if not results and (is_dynamic or not (project or poetry)):
        raise NotUnderstoodError("its dependencies are in another file. Scan its folder")
    return results


def _groups(document: _Table) -> _Groups:
    project, tools = document.get("project", {}), document.get("tool", {})
    own_name = canonicalize_name(project.get("name", ""))
    groups: _Groups = {}
    for name, entries in (
        (_MAIN, project.get("dependencies", [])),
        *project.get("optional-dependencies", {}).items(),
        *document.get("dependency-groups", {}).items(),
        *tools.get("pdm", {}).get("dev-dependencies", {}).items(),
        ("dev", tools.get("uv", {}).get("dev-dependencies", [])),
    ):
        if not isinstance(entries, list):
            raise ValueError(f"{name or 'dependencies'} is not a list")
        # A group can include others, by a table or by the project's name. Each is read by itself.
        texts = [entry.removeprefix("-e ") for entry in entries if not isinstance(entry, dict)]
        listed = [one for one in map(dependencies.parse, texts) if one.name != own_name]
        groups.setdefault(name, []).extend(listed)
    poetry = tools.get("poetry", {})
    for name, table in (
        (_MAIN, poetry.get("dependencies", {})),
        ("dev", poetry.get("dev-dependencies", {})),
        *((name, one.get("dependencies", {})) for name, one in poetry.get("group", {}).items()),
    ):
        for package, entries in table.items():
            listed = [_poetry_dependency(package, one) for one in _as_list(entries)]
            groups.setdefault(name, []).extend(listed)
    return groups


def _poetry_dependency(name: str, entry: str | _Table) -> Dependency:
    table: _Table = {"version": entry} if isinstance(entry, str) else entry
    pin = re.fullmatch(r"(?:==?)? *(\d[\w.+]*)", table.get("version", "").strip())
    markers = [table["markers"]] if "markers" in table else []
    if "platform" in table:
        markers.append(f"sys_platform == '{table['platform']}'")
    if "python" in table:
        pythons = machines.allowed_pythons(table["python"])
        markers.append(" or ".join(f"python_version == '{python}'" for python in pythons))
    return replace(
        dependencies.parse(f"{name}[{','.join(table.get('extras', ()))}]"),
        specifier=SpecifierSet(f"=={pin[1]}" if pin else ""),
        marker=" and ".join(f"({marker})" for marker in markers),
        location=dependencies.location_in(table),
        index=table.get("source", ""),
    )


def _choices(groups: _Groups) -> Iterator[set[str]]:
    """Yield each set of groups that installs DeepSpeed. Extras often offer a choice of torch."""
    torches = {
        name: [one for one in listed if one.name == "torch"] for name, listed in groups.items()
    }
    main_pins_torch = any("==" in str(one.specifier) or one.location for one in torches[_MAIN])
    offers = [
        name
        for name, listed in groups.items()
        if name != _MAIN and torches[name] and not wants_deepspeed(listed)
    ]
    for name, listed in groups.items():
        if not wants_deepspeed(listed):
            continue
        has_own_torch = name != _MAIN and torches[name]
        if has_own_torch or main_pins_torch or not offers:
            yield {_MAIN, name}
        if not has_own_torch:
            yield from ({_MAIN, name, offer} for offer in offers)


def _with_uv_settings(listed: list[Dependency], uv: _Table, groups: set[str]) -> list[Dependency]:
    overrides = [dependencies.parse(text) for text in uv.get("override-dependencies", ())]
    overridden = {one.name for one in overrides}
    listed = [one for one in listed if one.name not in overridden] + overrides
    listed += map(dependencies.parse, uv.get("constraint-dependencies", ()))
    for name, sources in uv.get("sources", {}).items():
        for source in _as_list(sources):
            if source.get("extra", source.get("group", _MAIN)) in groups:
                dependency = Dependency(
                    canonicalize_name(name),
                    marker=source.get("marker", ""),
                    location=dependencies.location_in(source),
                    index=source.get("index", ""),
                )
                listed.append(dependency)
    return listed


def _indexes(tools: _Table) -> Indexes:
    uv, poetry, pdm = (tools.get(name, {}) for name in _TOOLS_READ)
    tables = [*uv.get("index", ()), *poetry.get("source", ()), *pdm.get("source", ())]
    tables = [one for one in tables if "url" in one]  # Poetry's entry for PyPI has none.
    named = {"pypi": PYPI_INDEX, "PyPI": PYPI_INDEX}
    named |= {one["name"]: one["url"] for one in tables if "name" in one}
    tables = [one for one in tables if not one.get("explicit")]
    tables = [one for one in tables if one.get("priority") not in ("explicit", "supplemental")]
    default = next((one["url"] for one in tables if one.get("default")), PYPI_INDEX)
    others = [*uv.get("extra-index-url", ()), *uv.get("find-links", ())]
    return Indexes([uv.get("index-url", default), *others, *(one["url"] for one in tables)], named)


def _depends_on_deepspeed(value: object) -> bool:
    """Look through the table of a tool such as hatch, pixi or tox."""
    if not isinstance(value, dict):
        return False
    return any(
        "deepspeed" in str(inner).lower()
        if re.search("dependencies|deps|requires", key)
        else _depends_on_deepspeed(inner)
        for key, inner in value.items()
    )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
