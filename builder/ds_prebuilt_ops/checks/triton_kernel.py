"""One Triton kernel, which has to compile and run without a C compiler."""

import torch
import triton
from triton import language as tl

_SIZE = 128


@triton.jit  # type: ignore[untyped-decorator]
def double(source, target, size: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.arange(0, size)
    tl.store(target + offsets, tl.load(source + offsets) * 2)


def launch() -> None:
    values = torch.arange(float(_SIZE), device="cuda")
    doubled = torch.zeros_like(values)
    double[(1,)](values, doubled, _SIZE)
    if not torch.equal(doubled, values * 2):
        raise AssertionError("the kernel's result is wrong")
