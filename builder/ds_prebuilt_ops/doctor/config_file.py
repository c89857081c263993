"""Finds the DeepSpeed settings in a file: DeepSpeed's own, Accelerate's, or a trainer's."""

from __future__ import annotations

import importlib
import importlib.util
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import UsageError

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
_PRESET = re.compile(r"(?:deepspeed_stage_|zero)[0-3](?P<offload>_offload)?(?P<nvme>_nvme)?")
"""Lightning's and ms-swift's names for a built-in config."""

_Settings = dict[str, Any]


def read(path: Path, came_from: tuple[Path, ...] = ()) -> _Settings:
    """Return the settings under DeepSpeed's own keys."""
    if path.resolve() in came_from:
        raise UsageError(f"{path} names itself as its DeepSpeed config. Name another file in it.")
    values = _parse(path)
    if str(values.get("distributed_type", "DEEPSPEED")).upper() != "DEEPSPEED":
        raise UsageError(
            f"{path} has distributed_type {values['distributed_type']}, so Accelerate does not use "
            "DeepSpeed with it. Give the file that your job uses."
        )
    # GPT-NeoX also takes its keys with hyphens.
    own = {str(key).replace("-", "_"): value for key, value in values.items()}
    if own.keys() & _ONLY_DEEPSPEEDS:
        return own
    found = list(_references(values, set()))
    if found and all(one == found[0] for one in found):
        return found[0] if isinstance(found[0], dict) else _follow(found[0], path, came_from)
    if found:
        raise UsageError(f"{path} has several DeepSpeed configs. Give the one that your job uses.")
    if own and own.keys() <= _ALSO_OTHERS:
        return own
    raise UsageError(
        f"{path} is not a DeepSpeed config, and names none. Give DeepSpeed's JSON file, "
        "Accelerate's YAML file, or a trainer's file with a `deepspeed` key."
    )


def _parse(path: Path) -> _Settings:
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = _parser(path, text)(text) if text.strip() else {}
    except UsageError:
        raise
    except Exception as error:  # Each parser has errors of its own.
        raise UsageError(
            f"Cannot read {path} as a DeepSpeed config: {error}. Check the file."
        ) from error
    return values if isinstance(values, dict) else {}


def _parser(path: Path, text: str) -> Any:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    if is_yaml and importlib.util.find_spec("yaml"):
        return importlib.import_module("yaml").safe_load
    if is_yaml and not re.search(r"(?m)^\{", text):
        raise UsageError(f"Reading {path} needs PyYAML. Install it: pip install pyyaml")
    # DeepSpeed reads its config with hjson, which also allows comments and trailing commas.
    return (importlib.import_module("hjson") if importlib.util.find_spec("hjson") else json).loads


def _references(values: _Settings, seen: set[int]) -> Iterator[_Settings | str]:
    """Yield each config that a trainer's settings hold, and the path of each that they name."""
    if id(values) in seen:  # YAML's aliases can form a cycle.
        return
    seen.add(id(values))
    if str(values.get("class_path") or values.get("_target_")).endswith("DeepSpeedStrategy"):
        yield _lightning(values.get("init_args") or values)
        return
    for key, value in values.items():
        is_pointer = _POINTERS.fullmatch(str(key))
        if isinstance(value, str) and (is_pointer or key == "strategy"):
            if preset := _PRESET.fullmatch(value):
                yield _zero("nvme" if preset["nvme"] else preset["offload"] and "cpu")
            elif value == "deepspeed":
                yield _zero()
            elif is_pointer and value:
                yield value
        elif isinstance(value, dict):
            named = list(_references(value, seen))
            if named or not is_pointer:
                yield from named
            elif "zero_stage" in value:  # Accelerate's short form.
                yield _zero(
                    value.get("offload_optimizer_device"), value.get("offload_param_device")
                )
            elif value.keys() & _ONLY_DEEPSPEEDS or (value and value.keys() <= _ALSO_OTHERS):
                yield value


def _lightning(options: _Settings) -> _Settings | str:
    def device(switch: str, name: str) -> Any:
        return options.get(switch) and options.get(name, "cpu")

    given: _Settings | str | None = options.get("config")
    return given or _zero(
        device("offload_optimizer", "offload_optimizer_device"),
        device("offload_parameters", "offload_params_device"),
    )


def _zero(optimizer: object = None, parameters: object = None) -> _Settings:
    """Return a config that offloads to these devices."""
    devices = {"offload_optimizer": optimizer, "offload_param": parameters}
    return {"zero_optimization": {key: {"device": to} for key, to in devices.items() if to}}


def _follow(name: str, origin: Path, came_from: tuple[Path, ...]) -> _Settings:
    """Trainers take the path from the working folder, which is usually one above their file."""
    for folder in (Path(), *origin.resolve().parents):
        if (path := folder / Path(name).expanduser()).is_file():
            return read(path, (*came_from, origin.resolve()))
    raise UsageError(
        f"{origin} names the DeepSpeed config {name}, which is not there. "
        "Run this in the folder where the job starts, or give that file itself."
    )
