"""Prints the flags of each builder of a portable op, and fails if one starts a program for them.

Usage: flags_of_builders.py BUILDER_FLAGS_MODULE DEEPSPEED_TREE...
"""

import importlib
import os
import runpy
import sys
from pathlib import Path

import torch.utils.cpp_extension

NAMES = ("async_io", "cpu_adagrad", "cpu_adam", "cpu_lion", "pin_memory", "utils")
MODULES = [*NAMES, *(f"cpu/{name}" for name in (*NAMES, "comm", "fused_adam"))]


def refuse_programs(event, arguments):
    if event == "subprocess.Popen":
        print("started", arguments, flush=True)
        os._exit(1)


def show(tree):
    sys.path.insert(0, tree)
    sys.modules["deepspeed"] = None
    names = [name for name in MODULES if Path(tree, "op_builder", f"{name}.py").exists()]
    modules = [importlib.import_module(f"op_builder.{name}".replace("/", ".")) for name in names]
    kinds = [one for module in modules for one in vars(module).values() if hasattr(one, "NAME")]
    builders = [kind() for kind in kinds if kind.NAME != "deepspeed_ccl_comm"]
    sys.addaudithook(refuse_programs)
    for builder in builders:
        print(type(builder), *flags_of(builder), flush=True)


flags_of = runpy.run_path(sys.argv[1])["of"]
torch.utils.cpp_extension.CUDA_HOME = "/toolkit"
for tree in sys.argv[2:]:
    if os.fork() == 0:
        show(tree)
        os._exit(0)
    assert os.wait()[1] == 0, tree
