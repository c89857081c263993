"""Reads each kind of matrix value as people type it. A wrong one raises ValueError with the fix."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ..cell import AUTO, PYPI, host_arch
from ..ds_prebuilt_ops.spec import spelling as typed
from ..ds_prebuilt_ops.spec.flavour import CPU
from ..ds_prebuilt_ops.spec.names import ANY, MACHINE_NAMES, numbers
from ..errors import suggest
from ..recipes import Recipes, matches

# What nvidia-smi and cloud catalogues put around a GPU's name.
_GPU_DETAILS = re.compile(
    r"(?i)\b(nvidia|tesla|geforce|generation|sxm\d?|pcie|nvl|hbm\de?|\d+ ?gb)\b"
)
_MOST_PATCHES = 9


@dataclass(frozen=True)
class Range:
    """Versions such as ``>=0.18,<0.20``."""

    specifier: str
    releases: tuple[str, ...]
    """Those in it that the recipes list, or in their place the lock file."""

    def __contains__(self, version: str) -> bool:
        return version[:1].isdigit() and matches(version, self.specifier)


def words(key: str, text: str) -> list[str]:
    """Split one entry into values: "CUDA 12.8" and ">=2.9, <2.12" are one, "8.0 9.0" is two."""
    text = re.sub(r"(?i)\b(cuda|python|torch|deepspeed) +(?=[\d<>=~!])", r"\1", text)
    if key in ("deepspeed", "torch"):
        text = re.sub(r"(?<=[<>=]) +", "", text)
        if re.search(r"[<>~!]", text):
            return [",".join(text.replace(",", " ").split())]
    if key == "gpu_arch":
        text = re.sub(r"-(?!\d)|-(?=\s)", " ", _GPU_DETAILS.sub(" ", text)).strip() or text
        text = re.sub(r"(?i)\b(rtx|pro)[ -]+", r"\1", re.sub(r"(?i) +(?=(ti|ada)\b)", "", text))
        text = re.sub(r"(?i)(?<=rtxpro) +", "", text)
    return [word for word in re.split(r"[\s,;]+", text) if word]


def deepspeed(text: str, recipes: Recipes) -> str | Range:
    known = recipes.deepspeed.releases
    return _range(text, "DeepSpeed", known) or _release(text, "DeepSpeed", recipes.newest_release)


def python(text: str, recipes: Recipes) -> str:
    version = text.lower()
    if version == ANY:
        return ANY
    if version == "current":
        version = "{}.{}".format(*sys.version_info)
    version = typed.python(version) or version
    if version not in recipes.pythons:
        # A YAML tool that takes versions for numbers saves 3.10 as 3.1.
        hint = suggest("3.10" if version == "3.1" else version, [*recipes.pythons, "current"])
        raise ValueError(f"{text!r} is not a Python that the factory builds for. {hint}")
    return version


def torch(text: str, recipes: Recipes) -> tuple[str | Range, str | None]:
    """Return the version, and the CUDA that a spelling like ``2.9.1+cu128`` ties it to."""
    if text.lower() == ANY:
        return ANY, None
    known = sorted(recipes.torch_releases, key=numbers)
    public, plus, local = text.partition("+")
    version = _range(public, "torch", known) or _release(public, "torch", known[-1])
    if isinstance(version, str) and version not in known:
        # Any other version may have been released after the recipes were written.
        if numbers(version) < numbers(known[0]):
            raise ValueError(f"torch {version} is too old. The factory builds from {known[0]} on.")
        if numbers(version)[2] > _MOST_PATCHES:
            raise ValueError(f"torch {version} is not a known release. {suggest(version, known)}")
    return version, cuda(local, recipes) if plus else None


def cuda(text: str, recipes: Recipes) -> str:
    word = text.lower()
    flavour = PYPI if word == PYPI else typed.cuda(word)
    if flavour is None:
        known = [CPU, PYPI, *recipes.toolchain.cuda]
        raise ValueError(f"{text!r} is not cpu, pypi or a CUDA version. {suggest(word, known)}")
    return flavour


def arch(text: str, recipes: Recipes) -> str:
    machine = typed.arch(host_arch() if text.lower() == "current" else text)
    if machine is None:
        raise ValueError(f"{text!r} is not a machine type. {suggest(text.lower(), MACHINE_NAMES)}")
    return machine


def gpu_arch(text: str, recipes: Recipes) -> str:
    """Return ``auto``, or the form that TORCH_CUDA_ARCH_LIST uses, such as ``9.0a+PTX``."""
    word = text.lower()
    if word == "auto":
        return word
    gpus = {name: found for found, names in recipes.gpus.gpus.items() for name in names}
    name, plus, ptx = word.partition("+")
    word = {key.lower().replace(" ", ""): gpus[key] for key in gpus}.get(name, name) + plus + ptx
    # Code for a family, such as sm_100f, runs on the same GPUs as that for plain 10.0.
    match = re.fullmatch(r"(sm|compute)?[_-]?(\d{1,2})\.?(\d)(?:(a)|f)?(\+ptx)?", word)
    capability = f"{match[2]}.{match[3]}" if match else word.removeprefix("sm_")
    if match is None or capability not in recipes.gpu_architectures:
        # The nearest name would be another GPU, and building for that one helps nobody.
        hint = (
            suggest(capability, recipes.gpu_architectures)
            if match
            else "`nvidia-smi --query-gpu=compute_cap --format=csv` prints a GPU's."
        )
        raise ValueError(
            f"{text!r} is not a GPU architecture, like 8.0, sm_90, 9.0+PTX or H100. {hint}"
        )
    if match[4] and numbers(capability) < (9, 0):
        raise ValueError(
            f"there is no {capability}a: the suffix exists from 9.0 on. Write {capability}."
        )
    return capability + (match[4] or "") + ("+PTX" if match[5] or match[1] == "compute" else "")


def settings(
    gpus: Sequence[str], ops: Sequence[str], revision: int, recipes: Recipes
) -> dict[str, Any]:
    """Read a cell's settings as a command line gives them."""
    names = [word for text in ops for word in re.split(r"[\s,;]+", text) if word] or ["training"]
    return {
        "gpu_arch": [gpu_arch(word, recipes) for text in gpus for word in words("gpu_arch", text)],
        # An op that the recipes lack may be a fork's own. Its builders will tell.
        "ops": [op(name, recipes) or name for name in names],
        "revision": revision,
    }


def op(text: str, recipes: Recipes) -> str | None:
    """Return the name of an op or a set; None when the recipes know neither."""
    return _op_spellings(recipes).get(text.lower().replace("-", "_").removesuffix("=1"))


def unknown_op(text: str, recipes: Recipes) -> str:
    if text.endswith("=0"):
        return f"{text!r}: list only the ops to build, and leave this one out."
    flags = [recipe.flag for recipe in recipes.ops.ops.values()]
    names = [*recipes.op_sets, *recipes.ops.ops, "shm_comm"]
    hint = suggest(text, flags if text.lower().startswith("ds_") else names)
    return f"{text!r} is neither an op nor a set of ops. {hint}"


def revision(text: str, recipes: Recipes) -> int:
    if text.lower() == "auto":
        return AUTO
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ValueError(f"{text!r} is not a revision. Use a whole number from 1 up, or auto.")
    return int(text)


def _op_spellings(recipes: Recipes) -> dict[str, str]:
    spellings = {"ds_build_ops": "all"}
    for name, recipe in recipes.ops.ops.items():
        flag = recipe.flag.lower()
        spellings[flag] = spellings[flag.removeprefix("ds_build_")] = name
    return spellings | {name: name for name in (*recipes.ops.ops, *recipes.op_sets)}


def _range(text: str, project: str, known: list[str]) -> Range | None:
    specifier = text.lower().removeprefix(project.lower())
    if not re.search(r"[<>~!*]", specifier):
        return None
    try:
        SpecifierSet(specifier := re.sub(r"^(?=\d)", "==", specifier))
    except InvalidSpecifier:
        raise ValueError(
            f'{text!r} is not a range of {project} releases. Write it like ">={known[-1]}".'
        ) from None
    return Range(specifier, tuple(version for version in known if matches(version, specifier)))


def _release(text: str, project: str, example: str) -> str:
    version = typed.version(text.lower().removeprefix(project.lower())) or ""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise ValueError(f"{text!r} is not a {project} release. Write it like {example}.")
    return version
