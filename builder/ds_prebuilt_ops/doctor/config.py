"""Which ops a DeepSpeed config needs, following the choices of DeepSpeed's engine."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..loading.choice import Choice, Wheels
from ..spec import advice
from ..spec.names import numbers
from ..spec.project import repair_command
from . import config_file, config_strays
from .finding import Finding
from .ops import Answer, job_accelerator

# For each optimizer type: its op without offload, and with it.
_OPTIMIZERS: dict[str, tuple[str | None, str | None]] = {
    "adam": ("fused_adam", "cpu_adam"),
    "adamw": ("fused_adam", "cpu_adam"),
    "adagrad": (None, "cpu_adagrad"),
    "lamb": ("fused_lamb", "fused_lamb"),
    "lion": ("fused_lion", "cpu_lion"),
    "muon": (None, "cpu_adam"),  # Without fused_adam, it takes Adam's steps in Python.
    "cpu_adam": ("cpu_adam", "cpu_adam"),  # GPT-NeoX's name.
}
_PLAIN_OPTIMIZERS = {
    *("muadam", "muadamw", "musgd", "onebitadam", "onebitlamb", "zerooneadam"),
    # torch.optim's.
    *("adadelta", "adafactor", "adamax", "asgd", "lbfgs", "nadam", "radam", "rmsprop", "rprop"),
    *("sgd", "sparseadam"),
    # GPT-NeoX's.
    *("cpu_torch_adam", "madgrad_wd", "sm3"),
}
"""Those that use no op."""
_ONLY_FOR_CUDA = {
    *("dc", "fused_lamb", "fused_lion", "gds", "quantizer", "random_ltd"),
    *("transformer_inference", "utils"),
}
_MUON_OFFLOADS_FROM = (0, 19, 6)
_WRITER_WITHOUT_UTILS_FROM = (0, 20, 4)
_LATEST = "999"
"""Stands for the newest release, for which every setting that ever called for an op does."""
_OFFLOADS = ("zero_optimization.offload_optimizer", "zero_optimization.offload_param")
_SWITCHES = {
    "zero_optimization.zero_quantized_weights": "quantizer",
    "zero_optimization.zero_quantized_nontrainable_weights": "quantizer",
    "zero_optimization.zero_quantized_gradients": "quantizer",
    "data_efficiency.data_routing.random_ltd.enabled": "random_ltd",
    "hybrid_engine.enabled": "transformer_inference",
    "replace_with_kernel_inject": "transformer_inference",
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

    @property
    def optimizer(self) -> str:
        return str(self.get("optimizer.type") or "").lower()


def read(path: Path) -> Config:
    settings, entries = config_file.read(path)
    config = Config(settings)
    if fault := next(_faults(config), None) or next(_strays(config, entries), None):
        raise UsageError(f"Cannot tell which ops {path} needs: {fault}")
    return config


def _faults(config: Config) -> Iterator[str]:
    for path in ("optimizer", "zero_optimization", *_OFFLOADS):
        value = config.get(path)
        is_old_form = path == "zero_optimization" and value is True
        if not (isinstance(value, dict) or value in (None, False) or is_old_form):
            yield f"{path} is {value!r}. DeepSpeed expects an object of settings there."
    for path in _OFFLOADS:
        if (device := config.get(f"{path}.device")) not in (None, "none", "cpu", "nvme"):
            yield f"{path}.device is {device!r}. Set it to none, cpu or nvme."
    if config.optimizer not in ("", *_OPTIMIZERS, *_PLAIN_OPTIMIZERS):
        yield (
            f"the optimizer {config.get('optimizer.type')!r} is neither DeepSpeed's nor torch's. "
            "Correct its name. If your script makes it, check a copy without `optimizer`."
        )


def _strays(config: Config, entries: list[config_file.Entry]) -> Iterator[str]:
    """Describe each entry that would need one more op, if the trainer made use of it."""
    needs = needed_ops(config, _LATEST)
    for entry in entries:
        ops = [config_strays.named_op(entry)]
        for values in config_strays.configs_with(entry, config.values):
            ops += needed_ops(Config(values), _LATEST)
        if more := [op for op in ops if op and op not in needs]:
            yield (
                f"`{entry.name}` in {entry.file} may call for {more[0]}, but is not where "
                "DeepSpeed reads such a setting. Give a DeepSpeed JSON file with the settings that "
                "your job ends up with."
            )


def needed_ops(config: Config, deepspeed: str) -> dict[str, str]:
    """Return each op, with the setting that calls for it."""
    needs = dict(_optimizer(config, deepspeed))
    needs.update((op, path) for path, op in _SWITCHES.items() if config.get(path))
    if any(name in str(config.get("compile.passes")) for name in ("autosp", "autotp")):
        needs.pop("dc", None)  # Those passes are plain Python.
    for name in ("offload_optimizer", "offload_param"):
        if config.get(f"zero_optimization.{name}.device") == "nvme":
            op = "gds" if name == "offload_param" and config.get("aio.use_gds") else "async_io"
            needs[op] = f"zero_optimization.{name}.device"
    writer = config.get("checkpoint.writer")
    if isinstance(writer, dict) and str(writer.get("type", "fast")).lower() == "fast":
        needs["gds" if config.get("aio.use_gds") else "async_io"] = "checkpoint.writer"
        if numbers(deepspeed) < _WRITER_WITHOUT_UTILS_FROM:
            needs["utils"] = "checkpoint.writer"
    disk = needs.get("async_io") or needs.get("gds")
    if disk and numbers(deepspeed) >= (0, 19, 5):
        needs["pin_memory"] = disk
    return needs


def _optimizer(config: Config, deepspeed: str) -> Iterator[tuple[str, str]]:
    offloads = config.get("zero_optimization.offload_optimizer.device") in ("cpu", "nvme")
    offloads = offloads or bool(config.get("zero_optimization.cpu_offload"))
    kind = config.get("optimizer.type")
    if not kind:
        # Trainer and Accelerate then make a DeepSpeedCPUAdam, and DeepSpeed insists on one.
        if offloads and config.get("zero_force_ds_cpu_optimizer") is not False:
            yield "cpu_adam", "zero_optimization.offload_optimizer"
        return
    if config.optimizer == "muon" and numbers(deepspeed) < _MUON_OFFLOADS_FROM:
        return
    op = _OPTIMIZERS.get(config.optimizer, (None, None))[offloads]
    if op is None or config.get("optimizer.params.torch_adam"):
        return
    if op in ("cpu_adam", "cpu_lion") and config.get("zero_optimization.reflow") is not None:
        op = f"reflow_{op}"
    yield op, f"optimizer.type {kind} with offload" if offloads else f"optimizer.type {kind}"


def findings(config: Config, wheels: Wheels, answers: dict[str, Answer]) -> Iterator[Finding]:
    accelerator, deepspeed = job_accelerator(wheels.here), wheels.here.deepspeed
    needs = needed_ops(config, deepspeed.version if deepspeed else "0")
    if not needs:
        unseen = "" if config.optimizer else ", unless your script makes a DeepSpeed optimizer"
        yield Finding("config", "ok", f"needs no compiled op{unseen}")
    for name, setting in needs.items():
        answer, text = answers.get(name), f"needs {name}, for {setting}"
        if accelerator == "cpu" and name in _ONLY_FOR_CUDA:
            fix = f"take {setting} out of the config, or use a torch for CUDA"
            yield Finding("config", "problem", f"{text}: DeepSpeed has it only for CUDA", fix)
        elif isinstance(answer, Choice):
            yield Finding("config", "ok", f"{text}: prebuilt")
        elif limit := wheels.why_left_to_deepspeed(name, accelerator):
            yield Finding("config", "note", f"{text}: left to DeepSpeed. {limit}")
        elif answer:
            yield Finding("config", "problem", f"{text}: {answer.brief}", answer.fix)
        elif wheels.fitting:
            manifest = wheels.fitting[0].manifest
            why = manifest.omitted.get(name, f"the wheel lacks it for {accelerator}")
            yield Finding(
                "config", "problem", f"{text}: {why}", advice.for_more(manifest, "ops", name)
            )
        else:
            yield Finding("config", "problem", f"{text}: no usable wheel", repair_command())
