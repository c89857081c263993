"""Says when every rank had taken a step of ZeRO-2 with offload."""

import json
import time

import deepspeed
import torch

config = {
    "train_micro_batch_size_per_gpu": 8,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
}
model = torch.nn.Linear(64, 64)
engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
engine.backward(engine(torch.ones(8, 64)).sum())
engine.step()
torch.distributed.barrier()
if engine.global_rank == 0:
    print("RESULT", json.dumps({"stepped": time.time()}), flush=True)
