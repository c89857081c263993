"""Times the CPU optimizers' steps and async_io's transfers, each when its name comes on stdin."""

import json
import sys
import timeit
from collections.abc import Callable
from functools import partial

import torch
from deepspeed.ops import op_builder

SIZES = {"in cache": (1 << 15, 50), "out of cache": (1 << 25, 1)}
FILE_BYTES = 1 << 27

adam, lion, adagrad = (
    getattr(op_builder, f"CPU{name}Builder")().load() for name in ("Adam", "Lion", "Adagrad")
)
adam.create_adam(0, 1e-3, 0.9, 0.99, 1e-8, 0.1, True, False)
lion.create_lion(0, 1e-3, 0.9, 0.99, 0.1, False)
adagrad.create_adagrad(0, 1e-3, 1e-8, 0.0, False)
cases: dict[str, tuple[Callable[[], object], int]] = {}
for kind, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
    for where, (size, runs) in SIZES.items():
        p, g = (torch.full((size,), 0.5, dtype=dtype) for _ in range(2))
        m, v = (torch.full((size,), 0.5, dtype=dtype) for _ in range(2))
        steps = {
            "cpu_adam": partial(
                adam.adam_update, 0, 1, 1e-3, 0.9, 0.99, 1e-8, 0.1, True, p, g, m, v
            ),
            "cpu_lion": partial(lion.lion_update, 0, 1, 1e-3, 0.9, 0.99, 0.1, p, g, m),
            "cpu_adagrad": partial(adagrad.adagrad_update, 0, 1, 1e-3, 1e-8, 0.0, p, g, v),
        }
        for name, step in steps.items():
            cases[f"{name}, {kind}, {where}"] = step, runs

handle = op_builder.AsyncIOBuilder().load().aio_handle(1 << 20, 8, False, True, 1)
buffer = handle.new_cpu_locked_tensor(FILE_BYTES, torch.empty(0, dtype=torch.uint8)).fill_(1)
for verb in ("write", "read"):
    transfer = partial(getattr(handle, f"sync_p{verb}"), buffer, "transferred", 0)
    cases[f"async_io, {verb} {FILE_BYTES >> 20} MiB"] = transfer, 1

print("RESULT", json.dumps(list(cases)), flush=True)
for line in sys.stdin:
    work, runs = cases[line.strip()]
    print("RESULT", min(timeit.repeat(work, number=1, repeat=runs)), flush=True)
