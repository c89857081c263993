"""One of two nodes that train with Muon and no ZeRO. Usage: RANK=N muon_replicas.py FILE"""

import os
import sys

import deepspeed
import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
os.environ.update(LOCAL_RANK="0", WORLD_SIZE="2")
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
torch.manual_seed(0)
layer = torch.nn.Linear(64, 64, bias=False)
settings = {"train_batch_size": 16, "optimizer": {"type": "muon", "params": {"lr": 0.02}}}
engine, *_ = deepspeed.initialize(model=layer, model_parameters=layer.parameters(), config=settings)
torch.manual_seed(1 + rank)
for _ in range(10):
    engine.backward(engine(torch.randn(8, 64)).square().mean())
    engine.step()
print("weights", layer.weight.detach().numpy().tobytes().hex(), flush=True)
dist.barrier()
