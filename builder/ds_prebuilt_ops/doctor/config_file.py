"""Finds the DeepSpeed settings in a file: DeepSpeed's own, Accelerate's, or a trainer's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from . import config_syntax

_ONLY_DEEPSPEEDS = {
    *("zero_optimization", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer"),
    *("train_micro_batch_size_per_gpu", "steps_per_print", "wall_clock_breakdown"),
    *("replace_with_kernel_inject", "hybrid_engine"),
}
_ALSO_OTHERS = {
    *("train_batch_size", "gradient_accumulation_steps", "gradient_clipping", "prescale_gradients"),
    *("optimizer", "scheduler", "fp16", "bf16", "bfloat16", "amp", "torch_autocast", "data_types"),
    *("activation_checkpointing", "checkpoint", "aio", "compile", "pipeline", "data_efficiency"),
    *("tensor_parallel", "expert_parallel", "sequence_parallel_size", "communication_data_type"),
    *("flops_profiler", "comms_logger", "tensorboard", "wandb", "csv_monitor", "dump_state"),
}
"""DeepSpeed's top-level keys that a trainer's file may have too."""
_POINTERS = re.compile(r"deepspeed|(deepspeed|ds)_config(_file|_path)?")
_PRESET = re.compile(
    r"deepspeed|(deepspeed_stage_|zero)[0-3](?P<offload>_offload)?(?P<nvme>_nvme)?"
)
"""Lightning's and ms-swift's names for a built-in config."""
_LIGHTNING_OFFLOADS = {
    "offload_optimizer": "offload_optimizer_device",
    "offload_parameters": "offload_params_device",
}
"""Each switch of Lightning's strategy, and the option that counts only when it is on."""

_Settings = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One key of a file, at any depth."""

    file: Path
    name: str
    """With the keys above it, as in ``trainer.strategy``."""
    value: Any

    @property
    def key(self) -> str:
        return self.name.rpartition(".")[2].lower().replace("-", "_")


def read(path: Path, came_from: tuple[Path, ...] = ()) -> tuple[_Settings, list[Entry]]:
    """Return the settings under DeepSpeed's own keys, and the entries of each file on the way."""
    values = config_syntax.parse(path)
    if not isinstance(values, dict):
        values = {}
    if str(values.get("distributed_type", "DEEPSPEED")).upper() != "DEEPSPEED":
        raise UsageError(
            f"{path} has distributed_type {values['distributed_type']}, so Accelerate does not use "
            "DeepSpeed with it. Give the file that your job uses."
        )
    config, entries = _config(path, values), list(_entries(path, "", values))
    for entry in filter(_may_name_a_config, entries):
        if _preset_or_path(entry.value) != config:
            raise UsageError(
                f"{path} has `{entry.name}: {entry.value}`, which doctor cannot follow. "
                "Give the DeepSpeed config that your job uses."
            )
    if isinstance(config, dict):
        return config, entries
    chain = (*came_from, path.resolve())
    named = _locate(config, path)
    if named.resolve() in chain:
        raise UsageError(f"{named} names itself as its DeepSpeed config. Name another file in it.")
    settings, more = read(named, chain)
    return settings, entries + more


def offloading(optimizer: object = None, parameters: object = None) -> _Settings:
    """Return a config that offloads to these devices."""
    devices = {"offload_optimizer": optimizer, "offload_param": parameters}
    return {"zero_optimization": {key: {"device": to} for key, to in devices.items() if to}}


def _config(path: Path, values: _Settings) -> _Settings | str:
    """Return the config that a file is or holds, or the path of the one that it names."""
    found = list(_references(values))
    if any(one != found[0] for one in found):
        raise UsageError(f"{path} has several DeepSpeed configs. Give the one that your job uses.")
    if found:
        return found[0]
    # GPT-NeoX also takes its keys with hyphens.
    own = {str(key).replace("-", "_"): value for key, value in values.items()}
    if _is_deepspeeds(own):
        return own
    raise UsageError(
        f"{path} is not a DeepSpeed config, and names none in a way that doctor knows. Give "
        "DeepSpeed's JSON file, Accelerate's YAML file, or a trainer's file with a `deepspeed` key."
    )


def _is_deepspeeds(values: _Settings) -> bool:
    return bool(values.keys() & _ONLY_DEEPSPEEDS or (values and values.keys() <= _ALSO_OTHERS))


def _references(values: _Settings) -> Iterator[_Settings | str]:
    """Yield each config that a trainer's settings hold, and the path of each that they name."""
    if _is_lightning(values):
        yield _lightning(_lightning_options(values))
        return
    for key, value in values.items():
        is_pointer = _POINTERS.fullmatch(str(key))
        if isinstance(value, str) and value:
            if is_pointer or (key == "strategy" and _PRESET.fullmatch(value)):
                yield _preset_or_path(value)
        elif isinstance(value, dict):
            named = list(_references(value))
            if named or not is_pointer:
                yield from named
            elif "zero_stage" in value:  # Accelerate's short form.
                yield offloading(
                    value.get("offload_optimizer_device"), value.get("offload_param_device")
                )
            elif _is_deepspeeds(value):
                yield value


def _preset_or_path(text: str) -> _Settings | str:
    preset = _PRESET.fullmatch(text)
    if preset is None:
        return text
    if preset["nvme"]:
        return offloading("nvme")
    return offloading("cpu" if preset["offload"] else None)


def _is_lightning(values: _Settings) -> bool:
    return str(values.get("class_path") or values.get("_target_")).endswith("DeepSpeedStrategy")


def _lightning_options(strategy: _Settings) -> _Settings:
    """Hydra puts them beside the class's name, and Lightning's CLI in either of two groups."""
    options = dict(strategy)
    for group in ("init_args", "dict_kwargs"):
        if isinstance(options.get(group), dict):
            options.update(options.pop(group))
    return options


def _lightning(options: _Settings) -> _Settings | str:
    given = options.get("config")
    if given and isinstance(given, (dict, str)):
        return given
    devices = [
        options.get(device, "cpu") if options.get(switch) else None
        for switch, device in _LIGHTNING_OFFLOADS.items()
    ]
    return offloading(*devices)


def _entries(file: Path, name: str, value: object) -> Iterator[Entry]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _entries(file, f"{name}[{index}]", item)
    elif isinstance(value, dict):
        if _is_lightning(value):
            # Its CLI writes out the devices to offload to, even where nothing is offloaded.
            options = _lightning_options(value)
            value = {
                key: options[key] for key in options if key not in _LIGHTNING_OFFLOADS.values()
            }
        for key, child in value.items():
            entry = Entry(file, f"{name}.{key}" if name else str(key), child)
            yield entry
            yield from _entries(file, entry.name, child)


def _may_name_a_config(entry: Entry) -> bool:
    if not (isinstance(entry.value, str) and entry.value):
        return False
    if entry.key == "strategy":
        return "deepspeed" in entry.value.lower()
    is_file = entry.value.endswith((".json", ".yaml", ".yml"))
    is_about_deepspeed = re.search(r"(?i)deepspeed|\bds.(config|cfg)", entry.name)
    return bool(_POINTERS.fullmatch(entry.key) or (is_file and is_about_deepspeed))


def _locate(name: str, origin: Path) -> Path:
    """Trainers take the path from the working folder, which is usually one above their file."""
    for folder in (Path(), *origin.resolve().parents):
        # Unlike pathlib, os.path does not raise at an unknown user or an impossible name.
        path = folder / os.path.expanduser(name)
        if os.path.isfile(path):
            return path
    raise UsageError(
        f"{origin} names the DeepSpeed config {name}, which is not there. Correct the path, "
        "run this in the folder where the job starts, or give that file itself."
    )
