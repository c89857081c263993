"""JSON Schemas for editors. The readers accept more spellings than these offer, and check more."""

from __future__ import annotations

from typing import Any

from ..cell import AXES
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import ANY
from ..errors import InputError, suggest
from ..recipes import FILES, Recipes

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
# To an editor an unquoted 3.10 is a number. To the factory it is text.
_TEXT: dict[str, Any] = {"type": ["string", "number"]}


def of(name: str, data: Recipes) -> dict[str, Any]:
    if name == "matrix":
        return _DIALECT | _matrix(data)
    if name not in FILES:
        raise InputError(f"there is no schema {name!r}. {suggest(name, ['matrix', *FILES])}")
    return _DIALECT | dict(_admit_numbers(FILES[name].model_json_schema()))


def _matrix(data: Recipes) -> dict[str, Any]:
    forks = [
        _table(dict.fromkeys(keys, _TEXT)) | {"required": keys}
        for keys in (["path"], ["git", "rev"])
    ]
    gpus = [name for names in data.gpus.gpus.values() for name in names]
    values = {
        "deepspeed": _some(
            "A release, a range in quotes, or a fork.", [data.newest_release], *forks
        ),
        "python": _some(
            "current is the one that runs the factory.", [*data.pythons, "current", ANY]
        ),
        "torch": _some("2.9.1+cu128 goes with that flavour alone.", [*data.torch_releases, ANY]),
        "cuda": _some("pypi is the flavour that PyPI has.", [CPU, "pypi", *data.toolchain.cuda]),
        "arch": _some("The machine type.", [*data.toolchain.machines, "current"]),
        "gpu_arch": _some(
            "auto is all that this torch has.", ["auto", *data.gpu_architectures, *gpus]
        ),
        "ops": _some("Sets, ops or DS_BUILD_* flags.", [*data.op_sets, *data.ops.ops]),
        "revision": {
            "description": "Raise it to publish a cell again. auto does that when it is needed.",
            **_TEXT,
            "minimum": 1,
            "examples": ["auto"],
        },
    }
    keys: dict[str, Any] = {name: {"$ref": f"#/$defs/{name}"} for name in values}
    rules = {"exclude": _table({axis: keys[axis] for axis in AXES}), "include": _table(keys)}
    keys = keys | {
        name: {"anyOf": [rule, {"type": ["array", "null"], "items": rule}]}
        for name, rule in rules.items()
    }
    profiles = {"type": ["object", "null"], "additionalProperties": _table(keys)}
    root = _table(keys | {"profiles": profiles, "format": {"enum": [1, "1"]}})
    return {"title": "An opfactory matrix", **root, "$defs": values}


def _some(description: str, examples: list[str], *tables: dict[str, Any]) -> dict[str, Any]:
    one = {"anyOf": [_TEXT | {"examples": examples}, *tables]}
    return {"description": description, "anyOf": [one, {"type": "array", "items": one}]}


def _table(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _admit_numbers(node: Any) -> Any:
    if isinstance(node, list):
        return [_admit_numbers(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "const" in node:
        return {"enum": [node["const"], int(node["const"])]}
    widened = _TEXT if node.get("type") == "string" else {}
    return {key: _admit_numbers(value) for key, value in node.items()} | widened
