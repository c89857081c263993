"""Trains with ZeRO-2 and offload on one rank, and names the file of the op that stepped."""

import os
import socket

with socket.create_server(("127.0.0.1", 0)) as free:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo")

import deepspeed
import torch

config = {
    "train_micro_batch_size_per_gpu": 8,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
}
model = torch.nn.Linear(16, 16)
engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
losses = []
for _ in range(3):
    loss = engine(torch.ones(8, 16)).square().mean()
    losses.append(loss.item())
    engine.backward(loss)
    engine.step()
if not losses[-1] < losses[0]:
    raise SystemExit(f"the loss did not fall: {losses}")
print("OP", engine.basic_optimizer.ds_opt_adam.__file__, flush=True)
os._exit(0)  # gloo's threads can abort a Python that shuts down while they hold a tensor.
