"""Imports torch, and then DeepSpeed on each accelerator, as the selftest of a wheel will.

Usage, with the loader installed: try_imports.py ACCELERATOR...
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
import traceback


def main(*accelerators: str) -> int:
    del sys.path[0]  # This script's folder.
    gc.disable()  # It would take a fifth of the time.
    importlib.import_module("torch")
    gc.freeze()
    for accelerator in accelerators:
        if os.fork() == 0:  # A process can choose its accelerator only once.
            os._exit(_import_deepspeed(accelerator))
        if os.wait()[1]:
            print(f"DeepSpeed does not import on its {accelerator} accelerator.")
            return 1
    return 0


def _import_deepspeed(accelerator: str) -> int:
    folder = importlib.import_module("ds_prebuilt_ops.spec.environment").package_folder("deepspeed")
    importlib.import_module("ds_prebuilt_ops.spec.accelerators").choose(folder, accelerator)
    try:
        importlib.import_module("deepspeed")
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
