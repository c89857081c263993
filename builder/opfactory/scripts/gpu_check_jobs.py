"""The jobs of the packed GPU check. Each runs on one rank, and prints its result as JSON."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import socket
import sys
import time
from typing import Any

import deepspeed
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam

_STEPS, _BATCH, _WIDTH = 30, 16, 64
_OFFLOAD = {"offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}


def zero2() -> dict[str, Any]:
    return _train({"stage": 2})


def zero3_offload() -> dict[str, Any]:
    return _train({"stage": 3, **_OFFLOAD})


def _train(zero: dict[str, Any]) -> dict[str, Any]:
    config = {
        "train_micro_batch_size_per_gpu": _BATCH,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
        "zero_optimization": zero,
    }
    model = _model()
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[
        0
    ]
    inputs, losses = torch.randn(_BATCH, _WIDTH).to(engine.device), []
    for _ in range(_STEPS):
        loss = (engine(inputs) - 1).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return _judge(losses)


def lightning() -> dict[str, Any]:
    if not (importlib.util.find_spec("lightning") and torch.cuda.is_available()):
        return {"ok": True, "detail": "not run: it needs Lightning and a GPU"}
    from lightning import LightningModule, Trainer

    losses = []

    class Module(LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = _model()

        def training_step(self, inputs: Any) -> Any:
            loss = (self.model(inputs) - 1).square().mean()
            losses.append(loss.item())
            return loss

        def configure_optimizers(self) -> Any:
            return DeepSpeedCPUAdam(self.parameters(), lr=0.01)

    data = torch.utils.data.DataLoader(torch.randn(_BATCH, _WIDTH), batch_size=_BATCH)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    strategy = "deepspeed_stage_2_offload"
    trainer = Trainer(accelerator="cuda", devices=1, strategy=strategy, max_epochs=_STEPS, **quiet)
    trainer.fit(Module(), data)
    return _judge(losses)


def fused_adam() -> dict[str, Any]:
    accelerator = deepspeed.get_accelerator()
    values, gradient = torch.randn(2, 1 << 24).to(accelerator.device_name())
    parameter = torch.nn.Parameter(values)
    parameter.grad = gradient
    optimizer, times = FusedAdam([parameter], lr=0.01, weight_decay=0.1), []
    for _ in range(_STEPS):
        started = time.perf_counter()
        optimizer.step()
        accelerator.synchronize()
        times.append(time.perf_counter() - started)
    if values.is_cuda:  # Were the step not on this stream too, it would read the old gradient.
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
            gradient.neg_()
            optimizer.step()
        accelerator.synchronize()
    result = parameter.detach().cpu()
    return {
        "ok": True,
        "seconds": min(times),
        "sha256": hashlib.sha256(result.numpy().tobytes()).hexdigest(),
        "sample": result[::4099].tolist(),
    }


def _model() -> Any:
    linear = torch.nn.Linear
    return torch.nn.Sequential(linear(_WIDTH, _WIDTH), torch.nn.ReLU(), linear(_WIDTH, 1))


def _judge(losses: list[float]) -> dict[str, Any]:
    detail = f"the loss went from {losses[0]:.3g} to {losses[-1]:.3g}"
    return {"ok": losses[-1] < losses[0] / 2, "detail": detail}


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(listener.getsockname()[1]))
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    torch.manual_seed(0)
    jobs = {job.__name__: job for job in (zero2, zero3_offload, lightning, fused_adam)}
    print(f"\n{json.dumps(jobs[sys.argv[1]]())}", flush=True)
