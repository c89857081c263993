"""Reads the recipes' files: the built-in ones, and the user's."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import pydantic

from ..ds_prebuilt_ops.spec.names import numbers
from ..errors import InputError, suggest
from . import tables, yamlfile
from .tables import OpsFile, PortableFile, Recipes

_BUILT_IN = Path(__file__).parents[1] / "recipe_files"

FILES: dict[str, type[pydantic.BaseModel]] = {
    "torch": tables.TorchFile,
    "deepspeed": tables.DeepSpeedFile,
    "gpus": tables.GpusFile,
    "ops": OpsFile,
    "sets": tables.SetsFile,
    "fixes": tables.FixesFile,
    "faults": tables.FaultsFile,
    "portable": PortableFile,
    "toolchain": tables.ToolchainFile,
}


def load() -> Recipes:
    """Read the built-in recipes, and what the user has in ``OPFACTORY_RECIPES``."""
    own = os.environ.get("OPFACTORY_RECIPES")
    if own and not Path(own).is_dir():
        raise InputError(f"OPFACTORY_RECIPES is {own}, which is not a folder. Correct or unset it.")
    files = {name: _load(name) for name in FILES}
    files["ops"] = _with_portable_keys(files["ops"], files["portable"])
    # A release that a user adds may have ops that ops.yaml lacks.
    is_changed = _own("deepspeed.yaml") or _own("deepspeed.add.yaml")
    releases = (_built_in("deepspeed") if is_changed else files["deepspeed"]).releases
    newest = files["ops"].newest or max(releases, key=numbers)
    return Recipes(**files, native=_own("native") or _BUILT_IN / "native", newest_release=newest)


def _with_portable_keys(ops: OpsFile, portable: PortableFile) -> OpsFile:
    """Up to opfactory 0.2, portable.yaml listed the portable ops. A user's files may still do."""
    is_unmarked = _own("ops.yaml") and not any(op.portable for op in ops.ops.values())
    known = _built_in("ops").ops if is_unmarked else ops.ops
    keys = {name: op.portable for name, op in known.items()}
    if _own("portable.yaml") and portable.ops:
        keys = {}
    listed: dict[str, Any] = {name: "host" for names in portable.ops.values() for name in names}
    listed |= dict.fromkeys(portable.gpu_ops, "gpu")
    for name in sorted(listed.keys() - ops.ops.keys()):
        raise InputError(
            f"your portable recipe lists {name}, which ops.yaml lacks. {suggest(name, ops.ops)}"
        )
    keys |= listed
    marked = {
        name: op.model_copy(
            update={"portable": keys.get(name), "cuda_half": known.get(name, op).cuda_half}
        )
        for name, op in ops.ops.items()
    }
    return ops.model_copy(update={"ops": marked})


def _built_in(name: str) -> Any:
    return _validate(yamlfile.read(_BUILT_IN / f"{name}.yaml"), FILES[name])


def _own(name: str) -> Path | None:
    folder = os.environ.get("OPFACTORY_RECIPES")
    return Path(folder, name) if folder and Path(folder, name).exists() else None


def _load(name: str) -> Any:
    """The user's NAME.yaml replaces the built-in file, and NAME.add.yaml adds to either."""
    model = FILES[name]
    root = yamlfile.read(_own(f"{name}.yaml") or _BUILT_IN / f"{name}.yaml")
    whole = _validate(root, model)
    additions = _own(f"{name}.add.yaml")
    return _validate(_merge(root, yamlfile.read(additions)), model) if additions else whole


def _merge(base: Any, added: Any) -> Any:
    """Mappings gain keys, lists gain entries at their end, and other values are replaced."""
    if isinstance(base, yamlfile.Table) and isinstance(added, yamlfile.Table):
        values = {key: _merge(base.values.get(key), node) for key, node in added.values.items()}
        return yamlfile.Table(added.place, base.values | values, base.key_places | added.key_places)
    if isinstance(base, yamlfile.Items) and isinstance(added, yamlfile.Items):
        return yamlfile.Items(added.place, [*base.items, *added.items])
    return added


def _validate(root: yamlfile.Table, model: type[pydantic.BaseModel]) -> Any:
    root.allow_only(model.model_fields)
    try:
        return model.model_validate(yamlfile.plain(root))
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the better clue.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        where = first["loc"]
        if where == ("format",):
            message = (
                "this opfactory reads recipes with `format: 1`. Set that, or upgrade opfactory."
            )
        elif first["type"] == "extra_forbidden":
            keys = (key for kind in tables.Model.__subclasses__() for key in kind.model_fields)
            message = f"unknown key {where[-1]!r}. {suggest(str(where[-1]), keys)}"
        else:
            message = f"{'.'.join(map(str, where))}: {first['msg']}."
        raise _locate(root, where).error(message) from error


def _locate(node: yamlfile.Node, path: tuple[int | str, ...]) -> yamlfile.Place:
    for step in path:
        if isinstance(node, yamlfile.Table) and step in node.values:
            node = node.values[str(step)]
        elif isinstance(node, yamlfile.Items) and isinstance(step, int):
            node = node.items[step]
    return node.place
