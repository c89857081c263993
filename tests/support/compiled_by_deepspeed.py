"""Trains with Muon, and a MoE model: the two for which DeepSpeed calls torch.compile itself."""

import json

import deepspeed
import torch
from deepspeed.moe.layer import MoE


class Mixture(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = MoE(16, torch.nn.Linear(16, 16), num_experts=2, ep_size=2, use_rts=False)

    def forward(self, inputs):
        return self.experts(inputs)[0]


def train(model, optimizer, **settings):
    config = {"train_micro_batch_size_per_gpu": 8, "optimizer": optimizer, **settings}
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[
        0
    ]
    inputs, losses = torch.randn(8, 16), []
    for _ in range(8):
        loss = engine(inputs).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return losses


deepspeed.init_distributed()
torch.manual_seed(0)
muon = {"type": "Muon", "params": {"lr": 0.02, "torch_adam": True}}
adam = {"type": "Adam", "params": {"lr": 0.02, "torch_adam": True}}
result = {
    "muon": train(
        torch.nn.Linear(16, 16), muon, zero_optimization={"stage": 1, "reduce_scatter": False}
    ),
    "moe": train(Mixture(), adam),
}
if torch.distributed.get_rank() == 0:
    print(f"\n{json.dumps(result)}", flush=True)
