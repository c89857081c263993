import pytest

from opfactory.project import lean


@pytest.mark.parametrize(
    ("code", "has_operators"),
    [
        ("void f(torch::Tensor t) { TORCH_CHECK(t.dtype() == at::kHalf); }", False),
        ("PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", False),
        ("auto t = torch::empty({1});", True),
        ("at::TensorList all;", True),
        ("using namespace at; auto t = empty({1});", True),
        ("AT_DISPATCH_FLOATING_TYPES(type, name, f);", True),
        ("#include <ATen/cuda/CUDAContext.h>\npy::object o;", True),
    ],
)
def test_a_file_gets_operators_only_if_it_may_call_one(code, has_operators):
    _, *defines = lean.lean_headers(f"#include <torch/extension.h>\n{code}")
    assert defines == ([] if has_operators else [lean.NO_OPERATORS])


def test_a_file_without_the_header_is_left_alone():
    assert lean.lean_headers("#include <ATen/ATen.h>") == []
