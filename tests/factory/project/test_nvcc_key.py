"""For a .cu file ccache looks only at the headers that were read last time."""

import json

import pytest

from opfactory.project.extraction import Extension, SourceFile
from opfactory.project.layout import Layout
from opfactory.project.object_cache import Keys
from opfactory.project.objects import Objects, Variant

FILES = {
    "source/csrc/op/a.cu": '#include "a.h"\n#include <ATen/ATen.h>\n',
    "source/csrc/includes/a.h": "",
    "site/torch/include/ATen/ATen.h": "",
}


@pytest.mark.parametrize(
    ("added", "counts"),
    [
        ("source/csrc/op/a.h", True),
        ("source/csrc/includes/math.h", True),
        ("source/csrc/includes/bits/c++config.h", True),
        ("site/torch/include/cuda_fp16.h", True),
        ("source/csrc/by_flag/a.h", True),
        ("source/csrc/other/a.h", False),
        ("source/csrc/op/notes.py", False),
    ],
)
def test_the_key_has_each_header_that_could_hide_another(tmp_path, added, counts):
    def key(folder, files):
        layout = Layout(tmp_path / folder, "x86_64", None, None)
        for name, text in files.items():
            layout.write(name, text.encode())
        sources = (SourceFile("source/csrc/op/a.cu", ("-Isource/csrc/by_flag",)),)
        folders = ("source/csrc/includes", "site/torch/include")
        extension = Extension("a", "a", "a", ("cuda",), sources, folders, ())
        objects = Objects(layout, Keys("gcc", "cuda", "torch"))
        (output,) = objects.of_op(extension, Variant("baseline", None))
        return json.loads((layout.root / f"{output}.json").read_text())["key"]

    assert (key("before", FILES) != key("after", FILES | {added: ""})) == counts
