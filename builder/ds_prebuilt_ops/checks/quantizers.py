"""Each quantizer encodes a tensor and decodes it again, beside its reference."""

from __future__ import annotations

from typing import Any

import torch

from . import references
from .references import expect_close, random

_GROUPS, _GROUP_SIZE = 64, 512


def quantizer(op: Any, device: str) -> None:
    """It takes only fp16, and gives back fp16 or fp32."""
    values = random(_GROUPS, _GROUP_SIZE).half()
    for bits in (8, 4):
        codes, units = op.quantize(values.to(device), _GROUPS, bits, op.Symmetric)
        wanted, wanted_units = references.quantize(values.float(), bits)
        expect_close(f"the {bits}-bit scales", units, wanted_units, rtol=1e-3, atol=0)
        for name in filter(vars(op).__contains__, ("dequantize", "dequantize_fp32")):
            decoded = getattr(op, name)(codes, units, _GROUPS, bits, op.Symmetric).cpu().float()
            wrong = ((decoded / wanted_units - wanted).abs() > 0.25).float().mean()
            # A value halfway between two codes may get either.
            expect_close(f"the {bits}-bit values", decoded / wanted_units, wanted, 0, atol=1.25)
            if wrong > 0.01:
                raise AssertionError(f"{wrong:.0%} of the {bits}-bit values differ from torch's")


def fp_quantizer(op: Any, device: str) -> None:
    """Values that FP8 holds must come back, though they are given with a small error."""
    wanted = references.round_to_fp8(random(_GROUPS, _GROUP_SIZE))
    is_largest = wanted.abs() == wanted.abs().amax(-1, keepdim=True)
    values = torch.where(is_largest, wanted, wanted * 0.98)
    for dtype in (torch.float16, torch.bfloat16):
        # Each group ends with its scale.
        codes = torch.zeros(_GROUPS, _GROUP_SIZE + 4, dtype=torch.uint8, device=device)
        arguments = (values.to(device, dtype), _GROUP_SIZE, 0, 8, 3)
        try:
            op.quantize(codes, *arguments)
        except TypeError:  # Before DeepSpeed 0.15 it makes the tensor itself, and leaves it unset.
            if dtype == torch.bfloat16:
                continue
            codes = op.quantize(*arguments)
        if dtype == torch.bfloat16 and not codes.any():
            continue  # DeepSpeed leaves bf16 out when it builds for a GPU before Ampere too.
        decoded = torch.zeros_like(values, dtype=dtype, device=device)
        op.dequantize(decoded, codes, _GROUP_SIZE, 3, 4)
        expect_close(f"the {dtype} values", decoded, wanted, rtol=0.012, atol=1e-3)
