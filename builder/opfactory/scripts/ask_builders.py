"""Asks an environment's op builders for their flags, as the loader does in a job.

Usage: ask_builders.py OUTPUT ACCELERATOR LOADER_WHEEL [FOLDER...]
The folders come before the environment's own packages.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import site
import sys


def main(output: str, accelerator: str, loader: str, *folders: str) -> None:
    gc.disable()  # It would take a fifth of the time.
    os.environ["DS_ACCELERATOR"] = accelerator
    # An installed loader may be old or half there. With none, DeepSpeed's import looks for nvcc.
    sys.meta_path[:] = [one for one in sys.meta_path if one.__module__ != "ds_prebuilt_ops"]
    sys.modules.pop("ds_prebuilt_ops", None)
    sys.path[:1] = [loader, *folders]
    for folder in folders:
        site.addsitedir(folder)  # setuptools brings distutils through a .pth file.
    flags_of = importlib.import_module("ds_prebuilt_ops.spec.builder_flags").of
    answers: dict[str, list[str] | str] = {}
    for builder in importlib.import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS.values():
        kind = type(builder)
        name = f"{kind.__module__.partition('op_builder.')[2]}.{kind.__name__}"
        try:
            answers[name] = flags_of(kind())
        except Exception as error:
            answers[name] = type(error).__name__
    with open(output, "w") as file:
        json.dump(answers, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
