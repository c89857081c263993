"""Sets the variables that torch needs while DeepSpeed is imported, unless the user has set them."""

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
    supply_user_name()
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


def supply_user_name() -> None:
    """Give the process a name for good, if its user ID has none, as is common in containers.

    torch before 2.13 puts it in the path of a cache, and raises without one at the import of
    ``torch._dynamo``. This asks as ``getpass.getuser`` does, whose import would slow every job.
    """
    if any(map(os.environ.get, ("LOGNAME", "USER", "LNAME", "USERNAME"))) or os.name != "posix":
        return
    import pwd

    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        os.environ["LOGNAME"] = f"uid_{os.getuid()}"
