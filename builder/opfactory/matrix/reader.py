"""Reads and checks a matrix file, and applies one of its profiles."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..cache.lockfile import Lock, RangeReleases
from ..cell import AXES, Checkout, GitRevision, Origin, Release, host_arch
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..errors import suggest
from ..recipes import Recipes, yamlfile
from ..recipes.yamlfile import Items, Node, Place, Table, Text
from . import ranges, spelling
from .spelling import Range

SETTINGS = ("gpu_arch", "ops", "revision")

_PROFILE_KEYS = (*AXES, *SETTINGS, "exclude", "include")
DEFAULTS = {"gpu_arch": ("auto",), "ops": ("training",), "revision": 1}


@dataclass(frozen=True)
class Rule:
    """An entry of ``exclude`` or ``include``."""

    place: Place
    axes: dict[str, list[Any]]
    settings: dict[str, Any]


@dataclass(frozen=True)
class Matrix:
    place: Place
    axes: dict[str, list[Any]]
    """The values of ``torch`` are pairs: a version, and the CUDA it was written with or None.

    A matrix of ``include`` alone lacks some axes.
    """
    settings: dict[str, Any]
    exclude: list[Rule]
    include: list[Rule]


def read(
    path: Path, profile: str | None, recipes: Recipes, locked: RangeReleases | None = None
) -> Matrix:
    """``locked`` takes the place of the releases in the matrix's lock file."""
    root = _root(path)
    reader = _Reader(recipes, path.parent, Lock.beside(path).releases if locked is None else locked)
    keys = reader.keys(root)
    # Every profile is read, so that a typo does not wait for the day that it is used.
    profiles = {name.lower(): reader.keys(table) for name, table in _profiles(root).items()}
    reader.check_unknown_ops()

    place = Place(str(path))
    if profile is not None:
        if profile.lower() not in profiles:
            hint = suggest(profile, profiles) if profiles else "It has no `profiles`."
            raise place.error(f"there is no profile {profile!r}. {hint}")
        keys |= profiles[profile.lower()]
    keys.setdefault("arch", [host_arch()])
    if "torch" in keys and all(cuda for _, cuda in keys["torch"]):
        keys.setdefault("cuda", [])
    examples = {
        "deepspeed": recipes.newest_release,
        "python": "current",
        "torch": "2.13.0",
        "cuda": CPU,
    }
    axes = {axis: keys[axis] for axis in AXES if axis in keys}
    # Beside `include`, single values are its defaults. A list can only be meant to multiply.
    multiplies = not keys.get("include") or any(values[1:] for values in axes.values())
    for axis, example in examples.items():
        if axis not in keys and multiplies:
            raise place.error(f"`{axis}` is missing. Add a line like `{axis}: [{example}]`.")
    return Matrix(
        place=place,
        axes=axes,
        settings={name: keys.get(name, default) for name, default in DEFAULTS.items()},
        exclude=keys.get("exclude", []),
        include=keys.get("include", []),
    )


def read_ranges(path: Path, recipes: Recipes, locked: RangeReleases) -> RangeReleases:
    """Return what each range that can add a cell stands for now, whichever profile has it."""
    root, reader = _root(path), _Reader(recipes, path.parent, locked)
    found: RangeReleases = {}
    for table in (root, *_profiles(root).values()):
        keys = reader.keys(table, keeps_ranges=True)
        for axes in (keys, *(rule.axes for rule in keys.get("include", ()))):
            values = [("deepspeed", value) for value in axes.get("deepspeed", ())]
            for project, value in (*values, *(("torch", one) for one, _ in axes.get("torch", ()))):
                if isinstance(value, Range):
                    found.setdefault(project, {})[value.specifier] = list(value.releases)
    return found


def listed(axis: str, values: list[Any], place: Place) -> list[Any]:
    """Put its releases in the place of each range."""
    found: list[Any] = []
    for value in values:
        version = value[0] if axis == "torch" else value
        if not isinstance(version, Range):
            found.append(value)
        elif not version.releases:
            raise place.error(
                f"no {axis} release in {version.specifier} is known. Widen the range. If such a "
                "release is on pip's indexes, `opfactory build --matrix --upgrade` finds it."
            )
        elif axis == "torch":
            found += [(release, value[1]) for release in version.releases]
        else:
            found += map(Release, version.releases)
    return list(dict.fromkeys(found))


def _root(path: Path) -> Table:
    root = yamlfile.read(path)
    if "format" in root.values and yamlfile.plain(root.values["format"]) != "1":
        raise root.key_places["format"].error(
            "this opfactory reads a matrix with `format: 1`. Set that, or upgrade opfactory."
        )
    root.allow_only((*_PROFILE_KEYS, "profiles", "format"))
    return root


def _profiles(root: Table) -> dict[str, Table]:
    node = root.values.get("profiles")
    profiles = {}
    for name, value in (_table(node, "`profiles`").values if node else {}).items():
        profiles[name] = _table(value, f"the profile {name!r}")
        profiles[name].allow_only(_PROFILE_KEYS)
    return profiles


def _table(node: Node, what: str) -> Table:
    if isinstance(node, Text) and not node.text:
        return Table(node.place, {}, {})
    if not isinstance(node, Table):
        raise node.place.error(f"{what} must be a mapping, like {{key: value}}.")
    return node


def _entries(node: Node) -> list[Node]:
    """A single value stands for a list of one, and no value for an empty list."""
    if isinstance(node, Items):
        return [entry for item in node.items for entry in _entries(item)]
    return [] if isinstance(node, Text) and not node.text else [node]


class _Reader:
    def __init__(self, recipes: Recipes, folder: Path, locked: RangeReleases) -> None:
        self._recipes = recipes
        self._locked = locked
        self._folder = folder
        self._origins: list[Origin] = []
        self._unknown_ops: list[Text] = []

    def keys(self, table: Table, keeps_ranges: bool = False) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        for key, node in table.values.items():
            if key in ("exclude", "include"):
                keys[key] = [self._rule(key, entry) for entry in _entries(node)]
            elif key in _PROFILE_KEYS:
                keys[key] = self._values(key, node, table.key_places[key])
                if key in AXES and not keeps_ranges:
                    keys[key] = listed(key, keys[key], table.key_places[key])
        return keys

    def check_unknown_ops(self) -> None:
        """An op that the recipes lack is a typo, unless a fork or a newer release may have it."""
        if self._unknown_ops and all(
            isinstance(origin, Release) and self._recipes.knows_release(origin.version)
            for origin in self._origins
        ):
            word = self._unknown_ops[0]
            raise word.place.error(spelling.unknown_op(word.text, self._recipes))

    def _rule(self, kind: str, node: Node) -> Rule:
        table = _table(node, f"an entry of `{kind}`")
        table.allow_only(AXES if kind == "exclude" else (*AXES, *SETTINGS))
        if not table.values:
            raise table.place.error(f"this entry of `{kind}` is empty. Remove it.")
        keys = self.keys(table, keeps_ranges=True)
        axes = {key: value for key, value in keys.items() if key in AXES}
        return Rule(
            table.place, axes, {key: value for key, value in keys.items() if key in SETTINGS}
        )

    def _values(self, key: str, node: Node, place: Place) -> Any:
        found = [value for entry in _entries(node) for value in self._entry(key, entry)]
        values = list(dict.fromkeys(found))
        if not values:
            raise place.error(f"`{key}` has no value. Give it one, or remove the key.")
        if key == "revision":
            if len(values) > 1:
                raise place.error(
                    "`revision` is one number, or auto. Use `include` to give cells their own."
                )
            return values[0]
        if key == "deepspeed":
            for value in values:
                self._origins += (
                    map(Release, value.releases) if isinstance(value, Range) else [value]
                )
        return tuple(values) if key in SETTINGS else values

    def _entry(self, key: str, node: Node) -> list[Any]:
        if isinstance(node, Table) and key == "deepspeed":
            return [self._fork(node)]
        if not isinstance(node, Text):
            raise node.place.error(f"`{key}` takes a value or a list of values, not a mapping.")
        return [self._word(key, Text(node.place, word)) for word in spelling.words(key, node.text)]

    def _word(self, key: str, word: Text) -> Any:
        if key == "ops":
            return self._op(word)
        parse: Callable[[str, Recipes], Any] = getattr(spelling, key)
        try:
            value = parse(word.text, self._recipes)
        except ValueError as error:
            raise word.place.error(str(error)) from error
        if key == "torch":
            return self._as_locked(key, value[0]), value[1]
        if key == "deepspeed":
            return Release(value) if isinstance(value, str) else self._as_locked(key, value)
        return value

    def _as_locked(self, project: str, value: str | Range) -> str | Range:
        if isinstance(value, str):
            return value
        return replace(value, releases=ranges.releases_in(value, self._locked.get(project, {})))

    def _op(self, word: Text) -> str:
        name = spelling.op(word.text, self._recipes)
        if name is None and not re.fullmatch(r"\w+", word.text, re.ASCII):
            raise word.place.error(spelling.unknown_op(word.text, self._recipes))
        if name is None:
            self._unknown_ops.append(word)
        return name or word.text.lower()

    def _fork(self, table: Table) -> Origin:
        table.allow_only(("path", "git", "rev"))
        values = {
            key: node.text
            for key, node in table.values.items()
            if isinstance(node, Text) and node.text
        }
        if values.keys() == table.values.keys() == {"path"}:
            return Checkout(self._path(values["path"], table.place))
        if values.keys() == table.values.keys() == {"git", "rev"}:
            local = self._path(values["git"], table.place)
            return GitRevision(str(local) if os.path.isdir(local) else values["git"], values["rev"])
        raise table.place.error("a fork is either {path: FOLDER} or {git: URL, rev: REVISION}.")

    def _path(self, text: str, place: Place) -> Path:
        if "\0" in text:  # In double quotes, YAML takes a backslash for an escape.
            raise place.error(f"{text!r} holds a null character. Write the path with slashes.")
        try:
            path = Path(text).expanduser()
        except RuntimeError:
            raise place.error(
                f"{text!r} starts at the home of a user who is unknown here. Write the full path."
            ) from None
        # Path.resolve raises at a loop of links, before Python 3.13.
        return Path(os.path.realpath(self._folder / path))
