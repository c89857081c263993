"""Guesses what a setting outside DeepSpeed's own keys could mean, if a trainer passed it on.

Only the trainer's code knows whether it does. So a guess never adds an op to the doctor's answer:
it stops the doctor from giving an answer that may lack one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .config_file import Entry, offloading

_OFFLOAD = re.compile(
    r"(ds_|deepspeed_|zero_)?((adam|cpu|optim[a-z]*|param[a-z]*)_)?offload(_(adam|optim|param)\w*)?"
)
_OPTIMIZER = re.compile(
    r"(?i)(deepspeed\.ops\.[\w.]+\.)?(deepspeed_?|ds_)?(fused|cpu)_?(adam|adagrad|lamb|lion)w?"
)


def named_op(entry: Entry) -> str | None:
    """Return the op of an optimizer such as ``fused_adam`` or ``deepspeed.ops.adam.FusedAdam``."""
    match = _OPTIMIZER.fullmatch(entry.value) if isinstance(entry.value, str) else None
    return f"{match[3]}_{match[4]}".lower() if match else None


def configs_with(entry: Entry, config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the config as it would be under each meaning of the entry."""
    yield _merge(config, {entry.key: entry.value})
    yield _merge(config, {"zero_optimization": {entry.key: entry.value}})
    if _OFFLOAD.fullmatch(entry.key) and (device := _device(entry.value)):
        is_parameters = "param" in entry.key
        yield _merge(config, offloading(None, device) if is_parameters else offloading(device))


def _device(value: object) -> str | None:
    word = str(value.get("device") if isinstance(value, dict) else value).lower()
    if word in ("cpu", "nvme"):
        return word
    is_variable = word.startswith("$")
    return "cpu" if word in ("true", "yes", "1") or is_variable else None


def _merge(base: Any, change: Any) -> Any:
    if not isinstance(base, dict):
        return change
    if not isinstance(change, dict):
        return base  # Such as Axolotl's `optimizer: adamw_torch`, which is not DeepSpeed's form.
    return base | {key: _merge(base.get(key), value) for key, value in change.items()}
