"""Each optimizer op takes a few steps beside its reference."""

from __future__ import annotations

import itertools
from typing import Any, Callable

import torch

from . import references
from .references import BETA1, BETA2, DECAY, EPS, LAMB_LIMITS, LR, Step, expect_close, random

# Long enough for the widest unrolled SIMD loop, and odd so that the scalar tail runs too.
_SIZE = 4099
_CHUNK = 2048
_ids = itertools.count(1000)


def cpu_adam(op: Any, device: str) -> None:
    for decoupled in (True, False):
        key = next(_ids)
        op.create_adam(key, LR, BETA1, BETA2, EPS, DECAY, decoupled, False)

        def step(n: int, p: Any, g: Any, m: Any, v: Any, key: int = key) -> None:
            op.adam_update(key, n, LR, BETA1, BETA2, EPS, DECAY, True, p, g, m, v)

        _compare(step, references.adam(decoupled), device)


def fused_adam(op: Any, device: str) -> None:
    flag = torch.zeros(1, dtype=torch.int, device=device)
    # The CPU accelerator's version keeps the mode of its first call.
    for decoupled in (1, 0) if device == "cuda" else (1,):

        def step(n: int, p: Any, g: Any, m: Any, v: Any, mode: int = decoupled) -> None:
            tensors = [[g], [p], [m], [v]]
            op.multi_tensor_adam(_CHUNK, flag, tensors, LR, BETA1, BETA2, EPS, n, mode, 1, DECAY)

        for dtype in dtypes(device):
            _compare(step, references.adam(bool(decoupled)), device, dtype)


def fused_lion(op: Any, device: str) -> None:
    flag = torch.zeros(1, dtype=torch.int, device=device)

    def step(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
        op.multi_tensor_lion(_CHUNK, flag, [[g], [p], [m]], LR, BETA1, BETA2, n, DECAY)

    for dtype in dtypes(device):
        _compare(step, references.lion, device, dtype)


def fused_lamb(op: Any, device: str) -> None:
    """Its parameters are always fp32. Its gradients may be fp16, and never bf16."""
    for dtype in (torch.float32, torch.float16):

        def step(n: int, p: Any, g: Any, m: Any, v: Any, dtype: Any = dtype) -> None:
            lowest, highest = LAMB_LIMITS
            settings = (LR, BETA1, BETA2, highest, lowest, EPS, 1.0, n, 1, 1, DECAY)
            op.lamb(p, p.new_empty(0), m, v, g.to(dtype), *settings)

        _compare(step, references.lamb, device)


def reflow_cpu_adam(op: Any, device: str) -> None:
    key = next(_ids)
    op.reflow_create_adam(key, LR, BETA1, BETA2, EPS, DECAY, True, False, 1)

    def step(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
        update = op.reflow_adam_update_state_halfgrad
        update(key, n, LR, BETA1, BETA2, EPS, DECAY, True, p, g.half(), m, v, 1.0)

    def prepare(p: Any, g: Any, m: Any, v: Any, *output: Any) -> None:
        settings = (key, 4, LR, BETA1, BETA2, EPS, DECAY, True)
        op.reflow_adam_update_params_halfgrad(
            *settings, p, g, m, v, output[0], 1.0, True, False, *output[1:]
        )

    _compare(step, references.adam(decoupled=True), device)
    _compare_ready_work(op, prepare)


def cpu_adagrad(op: Any, device: str) -> None:
    key = next(_ids)
    # Without weight decay: DeepSpeed applies it to the accumulator alone, and torch does not.
    op.create_adagrad(key, LR, EPS, 0.0, False)

    def step(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
        op.adagrad_update(key, n, LR, EPS, 0.0, p, g, v)

    _compare(step, references.adagrad, device)


def cpu_lion(op: Any, device: str) -> None:
    key = next(_ids)
    op.create_lion(key, LR, BETA1, BETA2, DECAY, False)

    def step(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
        op.lion_update(key, n, LR, BETA1, BETA2, DECAY, p, g, m)

    _compare(step, references.lion, device)


def reflow_cpu_lion(op: Any, device: str) -> None:
    key = next(_ids)
    op.reflow_create_lion(key, LR, BETA1, BETA2, DECAY, False, 1)

    def step(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
        op.reflow_lion_update_state_halfgrad(key, n, LR, BETA1, BETA2, DECAY, p, g.half(), m, 1.0)

    def prepare(p: Any, g: Any, m: Any, v: Any, *output: Any) -> None:
        settings = (key, 4, LR, BETA1, BETA2, DECAY)
        op.reflow_lion_update_params_halfgrad(*settings, p, g, m, output[0], 1.0, True, *output[1:])

    _compare(step, references.lion, device)
    _compare_ready_work(op, prepare)


def _compare_ready_work(op: Any, prepare: Callable[..., None]) -> None:
    """A deferred step gives the same parameters, and copies them to the GPU, if there is one."""
    if not hasattr(op, "ReadyWork"):
        return
    on_host = torch.Stream(stream_id=0, device_index=-1, device_type=0)
    stream = torch.cuda.Stream() if torch.cuda.is_available() else on_host
    state = (random(_SIZE), random(_SIZE, seed=1).half(), torch.zeros(_SIZE), torch.ones(_SIZE))
    wanted, staged = torch.zeros(_SIZE).half(), torch.zeros(_SIZE).half()
    copied = staged.to(stream.device, copy=True)
    prepare(*state, wanted)
    work = op.ReadyWork(copied, stream, 1024)
    prepare(*state, staged, work, 0)
    work.run(lambda: None)
    if stream is not on_host:
        stream.synchronize()
    expect_close("the copied parameters", copied, wanted.float(), rtol=0, atol=0)


def cuda_half(op: Any, name: str) -> None:
    """Before DeepSpeed 0.14.3, a CPU optimizer's step can also copy its result to the GPU."""
    settings, states = {
        "adam": ([LR, BETA1, BETA2, EPS, DECAY, True], 2),
        "adagrad": ([LR, EPS, 0.0], 1),
        "lion": ([LR, BETA1, BETA2, DECAY], 1),
    }[name]
    key, tensors = next(_ids), [random(_SIZE), random(_SIZE, seed=1), *torch.zeros(states, _SIZE)]
    copied = torch.zeros(_SIZE, dtype=torch.float16, device="cuda")
    getattr(op, f"create_{name}")(key, *settings, False)
    getattr(op, f"{name}_update_copy")(key, 1, *settings, *tensors, copied)
    expect_close("the parameters on the GPU", copied, tensors[0], rtol=1e-3, atol=1e-4)


def dtypes(device: str) -> list[Any]:
    return [torch.float32, torch.float16, torch.bfloat16] if device == "cuda" else [torch.float32]


def _compare(step: Step, reference: Step, device: str, dtype: Any = torch.float32) -> None:
    is_fp32 = dtype == torch.float32
    # In half precision the parameters are small, or rounding would hide a step.
    expected = [random(_SIZE) * (1 if is_fp32 else 0.1), torch.zeros(_SIZE), torch.zeros(_SIZE)]
    actual = [tensor.to(device, dtype, copy=True) for tensor in expected]
    for n in (1, 2, 3):
        if not is_fp32:  # Start from the op's own state, so that rounding does not add up.
            expected = [tensor.cpu().float() for tensor in actual]
        # Values that half precision holds exactly, for the ops that take only that.
        gradient = random(_SIZE, seed=n).half().to(dtype).float()
        # Near zero, rounding would decide the direction of a step.
        for direction in (
            torch.lerp(expected[1], gradient, 1 - BETA1),
            gradient + DECAY * expected[0],
        ):
            gradient[direction.abs() < 1e-4] = 1
        reference(n, expected[0], gradient, *expected[1:])
        step(n, actual[0], gradient.to(device, dtype, copy=True), *actual[1:])
        rtol = max(1e-4, torch.finfo(dtype).eps)
        for name, got, wanted in zip(("parameters", "momentum", "variance"), actual, expected):
            expect_close(name if is_fp32 else f"{name} in {dtype}", got, wanted, rtol, atol=1e-5)
