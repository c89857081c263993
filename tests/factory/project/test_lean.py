from types import SimpleNamespace

import pytest

from opfactory.project import lean, shared_pybind
from opfactory.project.extraction import SourceFile
from opfactory.project.layout import Layout

FUNCTION = (
    "int step(int id,\n         torch::Tensor& values, bool log = false)\n{\n    return 0;\n}\n"
)
MODULE = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)\n{\n    m.def("step", &step, "A step");\n}\n'


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path, "", None, None)


def split(layout, text):
    layout.write("source/op.cpp", text.encode())
    parts = lean.split(SourceFile("source/op.cpp", ()), layout)
    return parts and [(layout.root / part.path).read_text() for part in parts]


def test_bindings_are_cut_out_and_no_line_moves(layout):
    text = f"#include <torch/extension.h>\n\n{FUNCTION}\n{MODULE}int after;\n"
    bindings, rest = split(layout, text)
    assert bindings.endswith(f"bool log = false);\n{MODULE}")
    assert "return 0" not in bindings
    assert not lean.needs_python(rest)
    assert rest.splitlines()[1:].index("int after;") == text.splitlines().index("int after;")


@pytest.mark.parametrize(
    "text",
    [
        f"\n\nstatic {FUNCTION}{MODULE}",
        f"\n\nstatic\n{FUNCTION}{MODULE}",
        f"\n\ntemplate <class T>\n{FUNCTION}{MODULE}",
        f"namespace {{\n\n{FUNCTION}}}\n{MODULE}",
        f'extern "C" {{\n\n{FUNCTION}}}\n{MODULE}',
        f"\n\n{FUNCTION.replace('int id', 'Own id')}{MODULE}",
        f"\n\n{FUNCTION}\n{FUNCTION}{MODULE}",
        f"\n\n{FUNCTION}" + MODULE.replace('"A step"', '"A step", py::arg("id")'),
        MODULE,
    ],
)
def test_anything_but_plain_functions_stays_in_one_piece(layout, text):
    assert split(layout, text) is None


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("pybind11::gil_scoped_release release;", False),
        ("py::gil_scoped_release release; PyGILState_Check();", True),
        ("pybind11::gil_scoped_acquire held;", True),
        ("#include <pybind11/pybind11.h>", True),
    ],
)
def test_only_releasing_the_gil_needs_no_python(code, expected):
    assert lean.needs_python(code) == expected


def test_torchs_own_factory_is_declared_wherever_it_is_called(layout):
    layout.write("include/ATen/ops/empty.h", b"")

    def headers(code):
        return lean.operator_flags(code, SimpleNamespace(include_dirs=["include"]), layout)[1::2]

    assert headers("at::empty ({1}); at::Tensor();") == ["ATen/ops/empty.h"]
    assert headers("torch::empty({1});")[-1].endswith("variable_factories.h")


@pytest.mark.parametrize(
    ("flags", "code", "expected"),
    [
        (["-O3"], "", True),
        (["-O3", "-O0"], "", False),
        (["-O2"], "#pragma omp parallel", False),
        (["-O2", "-fopenmp"], "#pragma omp parallel", True),
    ],
)
def test_the_precompiled_header_turns_on_nothing_that_a_file_would_notice(flags, code, expected):
    assert shared_pybind.fits_precompiled_header(flags, code) == expected
