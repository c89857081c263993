"""The attention kernels, which also use cuBLAS or CUTLASS, each beside its reference."""

from __future__ import annotations

import re
from typing import Any

import torch

from . import references
from .references import expect_close, random

_BATCH, _TOKENS, _HEADS, _HEAD = 2, 48, 4, 64
_WIDTH = _HEADS * _HEAD


def with_cublas(op: Any, device: str) -> None:
    """A product of matrices, and causal attention over a prompt, in transformer_inference."""
    # Later releases take three more arguments, and those before 0.12.4 fewer.
    count = len(set(re.findall(r"\barg\d+", op.softmax_context_fp16.__doc__)))
    if count < 16:
        return
    absent, x, weight = torch.empty(1), _half(_BATCH, _TOKENS, _WIDTH), _half(_WIDTH, _WIDTH)
    op.allocate_workspace_fp16(_WIDTH, _HEADS, _TOKENS, _BATCH, 1, 1, False, 1, 2 * _TOKENS, 1)
    got = op.vector_matmul_fp16(x.to(device), weight.to(device), False, absent, False, False)
    _expect("the product's values", got, x.float() @ weight.float())

    packed = _half(_BATCH, _TOKENS, 3 * _WIDTH, seed=1)
    no_rotation, is_causal, layer = (-1, False, True), (True, False, 256, False), (0, 1)
    settings = (*no_rotation, _HEADS, -1, _HEAD**-0.25, *is_causal, *layer, absent, 1e4)
    later = (True, None, None)[: count - 16]
    context, keys, _ = op.softmax_context_fp16(packed.to(device), absent, *settings, *later)
    q, k, v = packed.float().view(_BATCH, _TOKENS, 3, _HEADS, _HEAD).unbind(2)
    future = torch.full((_TOKENS, _TOKENS), -1e4).triu(1)
    _expect("the cached keys", keys, k.transpose(1, 2))
    _expect("the attention's values", context, references.attention(q, k, v, future).flatten(2))


def evoformer_attn(op: Any, device: str) -> None:
    """The forward and the backward pass, with both biases."""
    rows = 3
    shapes = [(1, rows, _TOKENS, _HEADS, _HEAD // 2)] * 4
    shapes += [(1, rows, 1, 1, _TOKENS), (1, 1, _HEADS, _TOKENS, _TOKENS)]
    upstream, *inputs = (_half(*shape, seed=seed) for seed, shape in enumerate(shapes))
    plain = [one.float().requires_grad_() for one in inputs]
    wanted = references.attention(plain[0], plain[1], plain[2], plain[3] + plain[4])
    wanted.backward(upstream.float())

    q, k, v, *biases = (one.to(device) for one in inputs)
    output = torch.empty_like(q)
    sums = torch.empty(rows, _HEADS, -(-_TOKENS // 32) * 32, device=device)
    op.attention(q, k, v, *biases, output, sums)
    _expect("the attention's values", output, wanted.detach())
    gradients = [torch.empty_like(q) for _ in range(3)]
    gradients += [torch.zeros_like(one, dtype=torch.float32) for one in biases]
    given = (upstream.to(device), q, k, v, output, sums, torch.empty_like(sums))
    op.attention_bwd(*given, *biases, *gradients)
    for name, got, one in zip(("q", "k", "v", "bias1", "bias2"), gradients, plain):
        _expect(f"the gradients of {name}", got, one.grad)


def _half(*shape: int, seed: int = 0) -> Any:
    return random(*shape, seed=seed).half()


def _expect(what: str, got: Any, wanted: Any) -> None:
    """The kernels round their interim sums to fp16."""
    expect_close(what, got, wanted, rtol=0.02, atol=0.04 * float(wanted.abs().mean()))
