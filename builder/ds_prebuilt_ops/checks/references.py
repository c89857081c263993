"""What each op should compute, in plain fp32 torch on the CPU, and the comparison with that."""

from __future__ import annotations

import math
from typing import Any, Callable

import torch

LR, BETA1, BETA2, EPS, DECAY = 1e-2, 0.9, 0.99, 1e-8, 0.1
LAMB_LIMITS = (0.01, 10.0)
FP8_MAX = 480.0
"""DeepSpeed's E4M3 has no NaN, and so reaches beyond torch's 448."""

Step = Callable[[int, Any, Any, Any, Any], object]
"""Takes the step number, the parameter, its gradient and two states, and updates in place."""


def settle_dispatch() -> None:
    """Make MKL, which computes torch's sqrt, choose its code for this CPU while one thread runs.

    It stores an interim value on the way, with no lock. A second thread that reads it takes
    the code for a newer CPU, and ends the process with an illegal instruction.
    """
    torch.ones(1).sqrt()


def expect_close(what: str, got: Any, wanted: Any, rtol: float, atol: float) -> None:
    got = got.cpu().float()
    if got.shape != wanted.shape or not torch.allclose(got, wanted, rtol=rtol, atol=atol):
        worst = (got - wanted).abs().max()
        raise AssertionError(f"{what} differ from torch's by up to {worst:.3g}")


def random(*shape: int, seed: int = 0) -> Any:
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def adam(decoupled: bool) -> Step:
    def step(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
        if decoupled:
            p.mul_(1 - LR * DECAY)
        else:
            g = g + DECAY * p
        m.lerp_(g, 1 - BETA1)
        v.lerp_(g * g, 1 - BETA2)
        p.addcdiv_(m, (v / (1 - BETA2**n)).sqrt() + EPS, value=-LR / (1 - BETA1**n))

    return step


def adagrad(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
    v.addcmul_(g, g)
    p.addcdiv_(g, v.sqrt() + EPS, value=-LR)


def lion(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
    p.mul_(1 - LR * DECAY).sub_(torch.lerp(m, g, 1 - BETA1).sign(), alpha=LR)
    m.lerp_(g, 1 - BETA2)


def lamb(n: int, p: Any, g: Any, m: Any, v: Any) -> None:
    """DeepSpeed corrects the bias in the step size, not in the update as LAMB's paper does."""
    m.lerp_(g, 1 - BETA1)
    v.lerp_(g * g, 1 - BETA2)
    update = m / (v.sqrt() + EPS) + DECAY * p
    trust = float((p.norm() / update.norm()).clamp(*LAMB_LIMITS))
    p.sub_(update, alpha=LR * math.sqrt(1 - BETA2**n) / (1 - BETA1**n) * trust)


def quantize(rows: Any, bits: int) -> tuple[Any, Any]:
    """Return symmetric integer codes, and for each row the value of one unit."""
    limit = 2 ** (bits - 1)
    unit = rows.abs().amax(-1, keepdim=True) / limit
    return (rows / unit).round().clamp(-limit, limit - 1), unit


def round_to_fp8(rows: Any) -> Any:
    """Keep three bits of mantissa, after scaling each row to E4M3's range."""
    unit = rows.abs().amax(-1, keepdim=True) / FP8_MAX
    mantissa, exponent = torch.frexp(rows / unit)
    return torch.ldexp((mantissa * 16).round() / 16, exponent) * unit


def rms_norm(x: Any, gamma: Any, eps: float) -> Any:
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * gamma


def layer_norm(x: Any, gamma: Any, beta: Any, eps: float) -> Any:
    return rms_norm(x - x.mean(-1, keepdim=True), gamma, eps) + beta


def gelu(x: Any) -> Any:
    """The tanh approximation."""
    return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


def gated_silu(x: Any) -> Any:
    values, gates = x.chunk(2, -1)
    return values * gates * gates.sigmoid()


def softmax(x: Any) -> Any:
    return x.exp() / x.exp().sum(-1, keepdim=True)


def attention(q: Any, k: Any, v: Any, bias: Any) -> Any:
    """Their last axes are token, head and channel. Those of ``bias`` are head, query and key."""
    scores = torch.einsum("...qhc,...khc->...hqk", q, k) / math.sqrt(q.shape[-1]) + bias
    return torch.einsum("...hqk,...khc->...qhc", softmax(scores), v)
