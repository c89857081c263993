"""Which ops a DeepSpeed config needs, following the choices of DeepSpeed's engine."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..loading.installed import InstalledWheel
from ..spec import advice
from ..spec.environment import Environment
from ..spec.names import REPAIR_COMMAND, numbers
from .finding import Finding

# For each optimizer type: its op without offload, and with it.
_OPTIMIZERS = {
    "adam": ("fused_adam", "cpu_adam"),
    "adamw": ("fused_adam", "cpu_adam"),
    "muon": ("fused_adam", "cpu_adam"),
    "adagrad": (None, "cpu_adagrad"),
    "lamb": ("fused_lamb", "fused_lamb"),
    "lion": ("fused_lion", "cpu_lion"),
}
_SWITCHES = {
    "zero_optimization.zero_quantized_weights": "quantizer",
    "zero_optimization.zero_quantized_nontrainable_weights": "quantizer",
    "zero_optimization.zero_quantized_gradients": "quantizer",
    "data_efficiency.data_routing.random_ltd.enabled": "random_ltd",
    "hybrid_engine.enabled": "transformer_inference",
    "compile.deepcompile": "dc",
}


@dataclass(frozen=True)
class Config:
    values: dict[str, Any]

    def get(self, path: str) -> Any:
        value: Any = self.values
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value


def read(path: Path) -> Config:
    # DeepSpeed reads its config with hjson, which also allows comments and trailing commas.
    parser = importlib.import_module("hjson") if importlib.util.find_spec("hjson") else json
    try:
        values = parser.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read {path} as a DeepSpeed config: {error}. Check the file."
        ) from error
    if not isinstance(values, dict):
        raise UsageError(
            f"{path} is not a DeepSpeed config, which is one JSON object. Check the file."
        )
    return Config(values)


def needed_ops(config: Config, deepspeed: str) -> dict[str, str]:
    """Return each op, with the setting that calls for it."""
    needs = dict(_optimizer(config))
    needs.update((op, path) for path, op in _SWITCHES.items() if config.get(path))
    for name in ("offload_optimizer", "offload_param"):
        if config.get(f"zero_optimization.{name}.device") == "nvme":
            op = "gds" if name == "offload_param" and config.get("aio.use_gds") else "async_io"
            needs[op] = f"zero_optimization.{name}.device"
    writer = config.get("checkpoint.writer")
    if isinstance(writer, dict) and str(writer.get("type", "fast")).lower() == "fast":
        needs["gds" if config.get("aio.use_gds") else "async_io"] = needs["utils"] = (
            "checkpoint.writer"
        )
    disk = needs.get("async_io") or needs.get("gds")
    if disk and numbers(deepspeed) >= (0, 19, 5):
        needs["pin_memory"] = disk
    return needs


def _optimizer(config: Config) -> Iterator[tuple[str, str]]:
    offloads = config.get("zero_optimization.offload_optimizer.device") in ("cpu", "nvme")
    offloads = offloads or bool(config.get("zero_optimization.cpu_offload"))
    kind = config.get("optimizer.type")
    if kind is None:
        # Trainer and Accelerate then make a DeepSpeedCPUAdam, and DeepSpeed insists on one.
        if offloads and config.get("zero_force_ds_cpu_optimizer") is not False:
            yield "cpu_adam", "zero_optimization.offload_optimizer"
        return
    op = _OPTIMIZERS.get(str(kind).lower(), (None, None))[offloads]
    if op is None or config.get("optimizer.params.torch_adam"):
        return
    if op in ("cpu_adam", "cpu_lion") and config.get("zero_optimization.reflow") is not None:
        op = f"reflow_{op}"
    yield op, f"optimizer.type {kind}" + " with offload" * offloads


def findings(config: Config, wheel: InstalledWheel | None, here: Environment) -> Iterator[Finding]:
    # By torch's flavour, not by this node: an image is checked where there is no GPU.
    on_cuda = here.torch is not None and not here.torch.flavour.is_cpu
    accelerator = os.environ.get("DS_ACCELERATOR") or ("cuda" if on_cuda else "cpu")
    needs = needed_ops(config, here.deepspeed.version if here.deepspeed else "0")
    if not needs:
        yield Finding("config", "ok", "needs no compiled op")
    for name, setting in needs.items():
        ops = wheel.manifest.ops if wheel else []
        op = next((op for op in ops if op.name == name and accelerator in op.accelerators), None)
        text = f"needs {name}, for {setting}"
        if wheel is None:
            yield Finding("config", "problem", f"{text}: no usable wheel", REPAIR_COMMAND)
        elif op is None:
            why = wheel.manifest.omitted.get(name, f"the wheel lacks it for {accelerator}")
            yield Finding(
                "config", "problem", f"{text}: {why}", advice.for_more(wheel.manifest, "ops", name)
            )
        elif wheel.best_instruction_set(op) is None:
            yield Finding(
                "config",
                "problem",
                f"{text}: this CPU cannot run it",
                "use a node with a newer CPU",
            )
        else:
            yield Finding("config", "ok", f"{text}: prebuilt")
