"""Trains with ZeRO-3 and NVMe offload while SIGUSR1 keeps coming, and prints a hash of the weights.

The handler saves a tensor with an aio handle, as one for pre-emption would. With NO_SIGNALS set,
none is sent.
"""

import hashlib
import json
import os
import signal
import subprocess
import tempfile

import deepspeed
import torch
from deepspeed.ops.op_builder import AsyncIOBuilder


def train(folder):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 8192), torch.nn.Linear(8192, 128))
    offload = {"device": "nvme", "nvme_path": folder}
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}},
        "zero_optimization": {"stage": 3, "offload_optimizer": offload},
    }
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[
        0
    ]
    own, note, saves = AsyncIOBuilder().load().aio_handle(), torch.ones(1024), []
    own.sync_pwrite(note, f"{folder}/note")
    signal.signal(signal.SIGUSR1, lambda *_: saves.append(own.sync_pwrite(note, f"{folder}/note")))
    script = "" if os.getenv("NO_SIGNALS") else "while kill -USR1 $PPID; do sleep 0.002; done"
    with subprocess.Popen(["/bin/sh", "-c", script], env={"PATH": os.defpath}) as sender:
        try:
            for _ in range(30):
                engine.backward(engine(torch.randn(8, 32)).square().mean())
                engine.step()
        finally:
            sender.kill()
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        data = b"".join(one.detach().numpy().tobytes() for one in model.parameters())
    return {
        "op": "training",
        "file": engine.basic_optimizer.ds_opt_adam.__file__,
        "hashes": hashlib.sha256(data).hexdigest(),
        "signals": len(saves),
    }


with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(LOCAL_RANK="0", RANK="0", WORLD_SIZE="1")
    torch.distributed.init_process_group("gloo", f"file://{scratch}/store", rank=0, world_size=1)
    print(f"\nRESULT {json.dumps(train(scratch))}", flush=True)
    torch.distributed.destroy_process_group()
