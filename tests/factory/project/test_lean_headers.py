import pytest

from opfactory.project import shortcuts


@pytest.mark.parametrize(
    ("code", "folder", "has_operators"),
    [
        (
            "void f(torch::Tensor t) { TORCH_CHECK(t.dtype() == at::kHalf); }",
            "lean-no-python",
            False,
        ),
        ("PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", "lean", False),
        ("auto t = torch::empty({1});", "lean-no-python", True),
        ("at::TensorList all;", "lean-no-python", True),
        ("using namespace at; auto t = empty({1});", "lean-no-python", True),
        ("AT_DISPATCH_FLOATING_TYPES(type, name, f);", "lean-no-python", True),
        ("#include <ATen/cuda/CUDAContext.h>\npy::object o;", "lean", True),
    ],
)
def test_a_file_gets_only_the_headers_that_it_names(code, folder, has_operators):
    include, *defines = shortcuts.lean_headers(f"#include <torch/extension.h>\n{code}")
    assert include == f"-Inative/{folder}"
    assert defines == ([] if has_operators else [shortcuts.NO_OPERATORS])


def test_a_file_without_the_header_is_left_alone():
    assert shortcuts.lean_headers("#include <ATen/ATen.h>") == []
