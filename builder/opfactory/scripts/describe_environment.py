"""Tells the factory about the Python that runs it, and about its torch and DeepSpeed.

Usage: describe_environment.py OUTPUT
"""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import re
import site
import sys
import sysconfig


def main(output: str) -> None:
    del sys.path[0]  # This script's folder.
    # The start-up hook has imported the loader, if it is installed. It may be only half there.
    loader = sys.modules.get("ds_prebuilt_ops")
    sys.meta_path[:] = [
        finder for finder in sys.meta_path if finder.__module__ != "ds_prebuilt_ops"
    ]
    is_whole = getattr(loader, "is_hooked", bool)() and getattr(loader, "is_whole", bool)()
    answer: dict[str, object] = {
        "python": "{}.{}".format(*sys.version_info) + sys.abiflags,
        "implementation": sys.implementation.name,
        "machine": platform.machine(),
        "paths": [path for path in sys.path if os.path.isdir(path)],
        "prefix": sys.prefix,
        "site": sysconfig.get_path("purelib"),
        "user_site": site.getusersitepackages(),
        "loader": getattr(loader, "__version__", None) if is_whole else None,
    }
    for name in ("torch", "deepspeed", "ds_prebuilt_ops_bin", "ds_prebuilt_ops_portable"):
        spec = importlib.util.find_spec(name)
        answer[name] = os.path.dirname(spec.origin) if spec and spec.origin else None
    if answer["torch"]:
        import torch

        # Unlike torch.cuda.get_arch_list(), this answers on a machine without a GPU.
        answer["gpu_arch"] = getattr(torch._C, "_cuda_getArchFlags", str)() or ""
        with open("/proc/self/maps") as maps:
            answer["libraries"] = sorted(
                set(re.findall(r"(?m) (/.*/lib[^/\n]*\.so[.\d]*)$", maps.read()))
            )
    with open(output, "w") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
