"""The main inference kernels, each beside its reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from . import attention, references
from .references import expect_close, random

_NAMES = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
_WIDTH, _EPS = 256, 1e-5
_GATED_SILU = 4
"""In DeepSpeed's ActivationFuncType."""


def transformer_inference(op: Any, device: str) -> None:
    for dtype, name in _NAMES.items():
        # DeepSpeed leaves bf16 out when it builds for a GPU before Ampere too.
        if hasattr(op, f"bias_gelu_{name}"):
            for kernel, got, wanted in _transformer_results(op, device, dtype):
                _expect(kernel, got, wanted, dtype)
    attention.with_cublas(op, device)


def _transformer_results(op: Any, device: str, dtype: Any) -> Iterator[tuple[str, Any, Any]]:
    def run(kernel: str, *arguments: Any) -> Any:
        """On copies, as some kernels work in place."""
        function = getattr(op, f"{kernel}_{_NAMES[dtype]}", None) or getattr(op, kernel)
        return function(
            *(
                one.to(device, dtype, copy=True) if torch.is_tensor(one) else one
                for one in arguments
            )
        )

    x, gamma, beta = _inputs(dtype, 2, 8)
    wanted = references.layer_norm(x, gamma, beta, _EPS)
    yield "layer_norm", run("layer_norm", x, gamma, beta, _EPS), wanted
    yield "rms_norm", run("rms_norm", x, gamma, _EPS), references.rms_norm(x, gamma, _EPS)
    yield "bias_add", run("bias_add", x, beta), x + beta
    yield "bias_relu", run("bias_relu", x, beta), (x + beta).relu()
    yield "bias_gelu", run("bias_gelu", x, beta), references.gelu(x + beta)
    wanted = references.gated_silu(x + beta)
    yield "gated_activation", run("gated_activation", x, beta, _GATED_SILU), wanted
    scores, absent = x[None], torch.empty(1)
    settings = (False, False, False, 1, False, 1.0, 0, 1)  # No mask, window, scaling or sharding.
    yield "softmax", run("softmax", scores, absent, absent, *settings), references.softmax(scores)


def inference_core_ops(op: Any, device: str) -> None:
    for dtype in (torch.float32, torch.float16):
        x, gamma, beta = _inputs(dtype, 16)
        given = [tensor.to(device, dtype) for tensor in (x, gamma, beta)]
        output = torch.zeros_like(given[0])
        op.layer_norm(output, *given, _EPS)
        _expect("layer_norm", output, references.layer_norm(x, gamma, beta, _EPS), dtype)
        op.rms_norm(output, *given[:2], _EPS)
        _expect("rms_norm", output, references.rms_norm(x, gamma, _EPS), dtype)


def spatial_inference(op: Any, device: str) -> None:
    x, bias, other_bias = _inputs(torch.float16, 2, 16)
    terms = [x, bias, x.flip(0), other_bias]
    kernels = ("nhwc_bias_add", "nhwc_bias_add_add", "nhwc_bias_add_bias_add")
    for count, kernel in enumerate(kernels, 2):
        got = getattr(op, kernel)(*(one.to(device, torch.float16) for one in terms[:count]))
        _expect(kernel, got, sum(terms[:count]), torch.float16)


def random_ltd(op: Any, device: str) -> None:
    """It sorts the indices of the tokens to keep, gathers those tokens, and puts them back."""
    tokens, kept = 512, 128
    chosen = random(2, tokens).argsort(-1)[:, :kept]
    indices = op.token_sort_(chosen[None].to(device, torch.int32).contiguous(), tokens)[0]
    chosen = chosen.sort(-1).values
    expect_close("the sorted indices", indices, chosen.float(), rtol=0, atol=0)
    places = chosen[..., None].expand(-1, -1, _WIDTH)
    for dtype in (torch.float32, torch.float16):
        x = _inputs(dtype, 2, tokens)[0]
        got, wanted = op.token_gather(x.to(device, dtype), indices, True), x.gather(1, places)
        expect_close("the gathered tokens", got, wanted, rtol=0, atol=0)
        back = op.token_scatter_(torch.zeros_like(x).to(device, dtype), got, indices, True)
        wanted = torch.zeros_like(x).scatter(1, places, wanted)
        expect_close("the scattered tokens", back, wanted, rtol=0, atol=0)


def _inputs(dtype: Any, *rows: int) -> list[Any]:
    """Return activations, weights and biases in fp32, with values that ``dtype`` holds."""
    values = (random(*rows, _WIDTH), 1 + random(_WIDTH, seed=1) / 5, random(_WIDTH, seed=2) / 5)
    return [tensor.to(dtype).float() for tensor in values]


def _expect(kernel: str, got: Any, wanted: Any, dtype: Any) -> None:
    tolerance = max(8 * torch.finfo(dtype).eps, 5e-4)  # The kernels are built with fast math.
    scale = float(wanted.abs().mean())
    expect_close(f"{kernel}'s {_NAMES[dtype]} results", got, wanted, tolerance, tolerance * scale)
