"""Times steps of Adam on tensors of one element, each when its name comes on stdin."""

import json
import sys
import timeit
from functools import partial

import torch
from deepspeed.ops import op_builder

SETTINGS = (1e-3, 0.9, 0.99, 1e-8)

adam, fused = op_builder.CPUAdamBuilder().load(), op_builder.FusedAdamBuilder().load()
adam.create_adam(0, *SETTINGS, 0.1, True, False)
lists = [[torch.ones(1) for _ in range(300)] for _ in range(4)]
four = partial(adam.adam_update, 0, 1, *SETTINGS, 0.1, True, *torch.ones(4, 1))
many = partial(fused.multi_tensor_adam, 2048, torch.zeros(1), lists, *SETTINGS, 1, 1, 1, 0.1)
cases = {"4 tensors": (four, 1000), "1,200 tensors": (many, 20)}

print("RESULT", json.dumps(list(cases)), flush=True)
for line in sys.stdin:
    work, runs = cases[line.strip()]
    print("RESULT", min(timeit.repeat(work, number=1, repeat=runs)), flush=True)
