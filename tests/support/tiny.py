"""A fork of DeepSpeed with an op of its own, which compiles in a second."""

import json
import re

from opfactory import matrix

from . import real

_MODULE = """
#include <Python.h>
#include "answer.h"
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny_op"};
PyMODINIT_FUNC PyInit_tiny_op() {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "answer", answer());
    return module;
}
"""


def write_fork(job, folder, answer=42):
    """The op takes the place of fused_adam's builder, under a name that the recipes lack."""
    real.checkout(job, folder)
    (folder / "csrc/tiny").mkdir()
    # The two sources differ only in their suffix, as those of fp_quantizer once did.
    files = {"the $an swér.cc": _MODULE, "answer.h": "int answer();\n"}
    files["the $an swér.cpp"] = f'#include "answer.h"\nint answer() {{ return {answer}; }}\n'
    for name, text in files.items():
        (folder / "csrc/tiny" / name).write_text(text)
    sources = [f"csrc/tiny/{name}" for name in files if name != "answer.h"]
    builder = folder / "op_builder/cpu/fused_adam.py"
    text = builder.read_text().replace('"fused_adam"', '"tiny"')
    builder.write_text(re.sub(r"\['csrc/cpu/adam.*\]", repr(sources), text))
    return folder


def write_matrix(folder, *forks, ops="tiny"):
    keys = {"deepspeed": forks, "python": "current", "torch": "2.13.0+cpu", "ops": ops}
    (folder / "matrix.yaml").write_text(json.dumps(keys, default=str, ensure_ascii=False))


def git_fork(job, folder, answer):
    real.commit_all(write_fork(job, folder, answer))
    return {"git": folder, "rev": "main"}


def cell_of(job, folder):
    (cell,) = matrix.expand(
        matrix.read(folder / "matrix.yaml", None, job.recipes), job.recipes
    ).cells
    return cell
