"""Real nvcc's objects come from the cache if the text is the same for the host and each GPU."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import opfactory
from opfactory.cache import Cache
from opfactory.cell import host_arch
from opfactory.project import object_cache
from opfactory.project.extraction import SourceFile
from opfactory.project.flags import reproducible_flags
from opfactory.project.gencode import flags_for
from opfactory.project.layout import NATIVE, OWN, Layout
from opfactory.provision import toolchain
from opfactory.scripts import compile_object
from support import tools

KERNEL = '#include "a.h"\n__global__ void a(int* out) { *out = ANSWER; }\n'
FILES = {"a.cu": KERNEL, "second/a.h": "#define ANSWER 1\n"}
FOR_ONE_GPU = "#if __CUDA_ARCH__ == 900\n#define ANSWER 2\n#else\n#define ANSWER 1\n#endif"
CUDA = "12.6" if host_arch() == "x86_64" else "13.0"


@pytest.fixture(scope="module")
def make(job, tmp_path_factory):
    roles = toolchain.install(job, toolchain.specs(job.recipes, CUDA, host_arch()), host_arch())
    ccache, own = object_cache.install(job), Cache(tmp_path_factory.mktemp("objects"))
    empty = Path(opfactory.__file__).with_name("native") / "empty.c"

    def run(files=(), *flags, plain=False, slots=0):
        layout = Layout(tmp_path_factory.mktemp("project"), host_arch(), None, None)
        command = [layout.compiler("a.cu"), "-ccbin", layout.tool("g++"), "-Ifirst", "-Isecond"]
        command += [*reproducible_flags(SourceFile("a.cu", ())), *flags_for(["8.0", "9.0"])]
        step = {"output": "a.o", "name": "a", "label": "a", "key": "nvcc"}
        texts = FILES | dict(files) | {f"{OWN}/empty.c": empty.read_text()}
        texts["step.json"] = json.dumps(step | {"command": [*command, *flags, "-c", "a.cu"]})
        texts[f"{NATIVE}/module_id.h"] = (job.recipes.native / "module_id.h").read_text()
        for name, text in texts.items():
            layout.write(name, text.encode())
        for name in ("toolchain", "home"):
            (layout.root / name).mkdir()
        for role, prefix in roles.prefixes.items():
            (layout.root / "toolchain" / role).symlink_to(prefix.path)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(object_cache, "install", lambda _: ccache)
            variables = object_cache.configure(replace(job, cache=own, plain=plain), layout)
        for number in range(slots):
            layout.write(f"turns/{compile_object.SLOT}{number}", b"")
            variables[compile_object.TURNS] = layout.root / "turns"
        script = [sys.executable, compile_object.__file__, "step.json"]
        said = tools.run(*script, cwd=layout.root, base={"PATH": os.defpath, **variables}).stdout
        # nvcc's process number is in a file's name, among the symbols that a wheel loses.
        return said.split()[-2], re.sub(rb"tmpxft_\w{8}", b"", (layout.root / "a.o").read_bytes())

    assert run()[0] == "compiled"
    return run


def test_comments_and_other_vendors_code_give_the_bytes_of_a_fresh_compile(make):
    files = {"a.cu": f"// A comment.\n\n#ifdef __HIP__\nint more;\n#endif\n{KERNEL}"}
    assert make(files, "-DNEVER_READ", "-Ithird") == ("reused", make(files, plain=True)[1])


def test_threads_for_its_gpus_change_neither_the_object_nor_its_key(make):
    files = {"second/a.h": "#define ANSWER 3\n"}
    threaded = make(files, slots=8)
    assert threaded == make(files, plain=True)
    assert make(files) == ("reused", threaded[1])


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"first/a.h": "#define ANSWER 2\n"}, []),
        ({"second/a.h": FOR_ONE_GPU}, []),
        ({"second/a.h": "#define ANSWER 1\n#ifndef __CUDA_ARCH__\nint b;\n#endif"}, []),
        ({}, ["--use_fast_math"]),
    ],
    ids=["a header that hides another", "one GPU's code", "the host's code", "an option"],
)
def test_all_that_nvcc_compiles_counts(make, files, flags):
    assert make(files, *flags)[0] == "compiled"
