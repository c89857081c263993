"""Prints the flags of each of DeepSpeed's builders, and fails if one starts a program for them.

Usage: flags_of_builders.py BUILDER_FLAGS_MODULE FOLDER... Each folder has an op_builder package.
For each it prints a line of JSON.
"""

import importlib
import json
import os
import runpy
import sys
from pathlib import Path

import torch  # noqa: F401  Once, before the forks.


def refuse_programs(event, arguments):
    if event == "subprocess.Popen":
        raise PermissionError(f"it started {arguments[1]}")


def flags_in(folder):
    sys.path.insert(0, folder)
    sys.modules["deepspeed"] = None
    paths = [*Path(folder).glob("op_builder/*.py"), *Path(folder).glob("op_builder/cpu/*.py")]
    names = [".".join(path.relative_to(folder).with_suffix("").parts) for path in sorted(paths)]
    names = [name for name in names if not name.endswith(("__init__", "all_ops", "no_impl"))]
    sys.addaudithook(refuse_programs)
    found = {}
    for module in map(importlib.import_module, names):
        for kind in vars(module).values():
            if hasattr(kind, "NAME") and kind.__module__ == module.__name__:
                name = f"{module.__name__.partition('.')[2]}.{kind.__name__}"
                try:
                    found[name] = flags_of(kind())
                except Exception as error:
                    found[name] = repr(error)
    return found


flags_of = runpy.run_path(sys.argv[1])["of"]
for folder in sys.argv[2:]:
    if os.fork() == 0:
        print("RESULT", json.dumps(flags_in(folder)), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0, folder
