"""What has to be the same, for a project to take the libraries of an earlier wheel."""

from types import SimpleNamespace

import pytest

from opfactory.cache import Cache
from opfactory.ds_prebuilt_ops.spec.wheelfile import write_wheel
from opfactory.project import earlier
from opfactory.project.layout import Layout

LIBRARIES = {"op.so": b"\x7fELF"}
FILES = {
    "build.ninja": "build obj/op.o: compile obj/op.o.json\n",
    "obj/op.o.json": '["g++", "-O3"]',
    "stand-ins/tensors.h": "",
    "source/op.cpp": "#include NAMED_BY_A_MACRO\n",
    "source/hidden.h": "int answer = 1;\n",
    "source/version.txt": "1",
}


@pytest.fixture
def after_one_build(tmp_path):
    def project(name, files=(), identity="torch", toolchain="gcc"):
        layout = Layout(tmp_path / name, "", None, SimpleNamespace(identity=identity))
        for path, text in {**FILES, **dict(files)}.items():
            layout.write(path, text.encode())
        target = SimpleNamespace(glibc="2.28")
        manifest = SimpleNamespace(toolchain=toolchain, target=target, triton=None)
        return SimpleNamespace(layout=layout, manifest=manifest)

    cache, first = Cache(tmp_path / "cache"), project("first")
    key = earlier.key(first)
    first.layout.write("obj/op.o.d", b"obj/op.o: source/op.cpp \\\n source/hidden.h\n")
    wheel = write_wheel(tmp_path, "ops", "1", "py3-none-any", {**LIBRARIES, "text": b"old"})
    earlier.remember(cache, key, first, wheel)

    def libraries(published=None, **changes):
        second, data = project("second", **changes), published or wheel.read_bytes()
        key = earlier.key(second)
        return key and earlier.libraries(cache, key, second, lambda _: data)

    return libraries


def test_a_file_that_no_compiler_read_may_differ(after_one_build):
    assert after_one_build(files={"source/version.txt": "2"}) == LIBRARIES


@pytest.mark.parametrize(
    "changes",
    [
        {"files": {"source/hidden.h": "int answer = 2;\n"}},
        {"files": {"obj/op.o.json": '["g++", "-O2"]'}},
        {"files": {"build.ninja": "build op.so: link obj/op.o\n"}},
        {"files": {"stand-ins/tensors.h": "int other;"}},
        {"identity": "another torch"},
        {"identity": None},
        {"toolchain": "another gcc"},
        {"published": b"another file of that name"},
    ],
)
def test_all_else_must_be_the_same(after_one_build, changes):
    assert after_one_build(**changes) is None
