"""Compiles and launches a Triton kernel without torch, and names the module that launched it."""

import triton
from triton import language as tl


class Memory:
    dtype = "float32"

    def data_ptr(self):
        return 1 << 20


@triton.jit
def fill(target, size: tl.constexpr):
    tl.store(target + tl.arange(0, size), 1.0)


fill[(3,)](Memory(), 128)
print(triton.runtime.driver.active.utils.launch.__self__.__file__)
