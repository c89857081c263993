"""Prints a hash of what each CPU op computes over 25 steps, for each pair of dtypes that it takes.

Usage: bits.py BUILDER... With INSTRUCTION_SET set, the loader takes none above that one.
"""

import hashlib
import itertools
import json
import os
import sys
import traceback
from pathlib import Path

import torch

# Several blocks of the widest unrolled loop, one of each narrower loop, and a scalar tail.
SIZE = 4 * 4096 + 64 + 16 + 8 + 7
STEPS = range(1, 26)
LR, BETAS, EPS, DECAY = 1e-2, (0.9, 0.99), 1e-8, 0.1
HALVES = [
    (half, state) for half in (torch.float16, torch.bfloat16) for state in (half, torch.float)
]
PAIRS = [(torch.float, torch.float), *HALVES]
keys = itertools.count(100)


def gradient(step, dtype, length=SIZE):
    return torch.randn(length, generator=torch.Generator().manual_seed(step)).to(dtype)


def start(dtype, state):
    return gradient(0, dtype), torch.zeros(SIZE, dtype=state), torch.zeros(SIZE, dtype=state)


def cpu_adam(op):
    for (dtype, state), decoupled in itertools.product(PAIRS, (True, False)):
        key, (p, m, v) = next(keys), start(dtype, state)
        op.create_adam(key, LR, *BETAS, EPS, DECAY, decoupled, False)
        for n in STEPS:
            op.adam_update(key, n, LR, *BETAS, EPS, DECAY, True, p, gradient(n, dtype), m, v)
        yield (dtype, state, decoupled), (p, m, v)
        if dtype == torch.float and hasattr(op, "adam_rollback"):
            op.adam_rollback(key, n, LR, *BETAS, EPS, DECAY, True, p, gradient(n, dtype), m, v)
            yield ("rollback", decoupled), (p, m, v)


def fused_adam(op):
    for (dtype, state), mode in itertools.product(PAIRS, (1, 0)):
        p, m, v = start(dtype, state)
        for n in STEPS:
            tensors = [[gradient(n, dtype)], [p], [m], [v]]
            op.multi_tensor_adam(2048, torch.zeros(1), tensors, LR, *BETAS, EPS, n, mode, 1, DECAY)
        yield (dtype, state, mode), (p, m, v)


def cpu_adagrad(op):
    for dtype, state in PAIRS:
        key, (p, _, v) = next(keys), start(dtype, state)
        op.create_adagrad(key, LR, EPS, DECAY, False)
        for n in STEPS:
            op.adagrad_update(key, n, LR, EPS, DECAY, p, gradient(n, dtype), v)
        yield (dtype, state), (p, v)


def cpu_lion(op):
    for dtype, state in PAIRS:
        key, (p, m, _) = next(keys), start(dtype, state)
        op.create_lion(key, LR, *BETAS, DECAY, False)
        for n in STEPS:
            op.lion_update(key, n, LR, *BETAS, DECAY, p, gradient(n, dtype), m)
        yield (dtype, state), (p, m)


def reflow_cpu_adam(op):
    for half, state in HALVES:
        key, (p, m, v) = next(keys), start(torch.float, state)
        op.reflow_create_adam(key, LR, *BETAS, EPS, DECAY, True, False, 1)
        copy = torch.zeros(SIZE, dtype=half)
        for n in STEPS:
            arguments = key, n, LR, *BETAS, EPS, DECAY, True, p, gradient(n, half), m, v
            op.reflow_adam_update_params_halfgrad(*arguments, copy, 1.0)
            op.reflow_adam_update_state_halfgrad(*arguments, 1.0)
        op.reflow_adam_memory_fence()
        yield (half, state), (p, m, v, copy)


def reflow_cpu_lion(op):
    for half, state in HALVES:
        key, (p, m, _) = next(keys), start(torch.float, state)
        op.reflow_create_lion(key, LR, *BETAS, DECAY, False, 1)
        copy = torch.zeros(SIZE, dtype=half)
        for n in STEPS:
            arguments = key, n, LR, *BETAS, DECAY, p, gradient(n, half), m
            op.reflow_lion_update_params_halfgrad(*arguments, copy, 1.0)
            op.reflow_lion_update_state_halfgrad(*arguments, 1.0)
        op.reflow_lion_memory_fence()
        yield (half, state), (p, m, copy)


def deepspeed_shm_comm(op):
    """Two ranks add up their tensors."""
    tag = f"bits{os.getpid()}"
    os.environ.update(LOCAL_SIZE="2", MASTER_ADDR=tag, MASTER_PORT="0")
    peer = os.fork()
    rank = 0 if peer else 1
    op.initialize(2, rank)
    # From 1 MiB on, the ranks share the work.
    cases = [(torch.float, length) for length in (7, SIZE, 17 * SIZE)]
    if op.vector_kernel_level() >= 2:  # DeepSpeed's own guard: these kernels need AVX-512.
        cases += [(torch.float16, SIZE), (torch.bfloat16, SIZE)]
    sums = {}
    for dtype, length in cases:
        sums[dtype, length] = [gradient(2 * n + rank, dtype, length) for n in STEPS]
        for values in sums[dtype, length]:
            torch.ops.deepspeed.inference_all_reduce_(values)
    if rank:
        os._exit(0)
    os.waitpid(peer, 0)
    for segment in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{tag}_*"):
        segment.unlink()
    yield from sums.items()


def hashes(builder):
    op, found = builder.load(), {}
    for case, tensors in globals()[builder.NAME](op):
        assert all(tensor.isfinite().float().mean() > 0.5 for tensor in tensors), case
        data = b"".join(tensor.view(torch.uint8).numpy().tobytes() for tensor in tensors)
        found[str(case)] = hashlib.sha256(data).hexdigest()[:16]
    return {"op": builder.NAME, "file": op.__file__, "hashes": found}


if __name__ == "__main__":
    from deepspeed.ops import op_builder

    if highest := os.environ.get("INSTRUCTION_SET"):
        from ds_prebuilt_ops.loading import load

        runnable = load.wheels().fitting[0].runnable
        del runnable[runnable.index(highest) + 1 :]
    for name in sys.argv[1:]:
        # A process each, as OpenMP's threads do not survive the fork that makes a second rank.
        if os.fork() == 0:
            try:
                print(f"\nRESULT {json.dumps(hashes(getattr(op_builder, name)()))}", flush=True)
            except Exception:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.wait()[1] == 0, name
