"""Sets two of torch's variables while DeepSpeed is imported, unless the user has set them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
"""DeepSpeed calls ``torch.cuda.is_available()`` to choose its accelerator. By default that
initialises the CUDA driver, after which a forked child cannot use the GPU."""

_WARM_POOL = "TORCH_WARM_POOL"
"""Many releases import Inductor, which in older torch starts a Python and up to 32 children for
each rank at once. Without that head start, the first ``torch.compile`` starts them."""


@contextlib.contextmanager
def patch(module: ModuleType) -> Iterator[None]:
    settings = {_WARM_POOL: "0"} if _sets_it(module) else {_WARM_POOL: "0", _ASK_NVML: "1"}
    ours = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)


def _sets_it(module: ModuleType) -> bool:
    """Later releases ask NVML in the whole process. Removing the variable would undo that."""
    try:
        return _ASK_NVML.encode() in Path(module.__file__ or "").read_bytes()
    except OSError:
        return True
