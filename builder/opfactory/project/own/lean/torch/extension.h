// Stands in for torch's extension.h, without the C++ frontend (torch::nn, torch::optim and so on).
#pragma once

#ifdef OPFACTORY_NO_OPERATORS
#include <ATen/core/Tensor.h>
namespace torch {
using namespace at;
constexpr ScalarType kFloat32 = kFloat;
}
#else
#include <torch/types.h>
#endif

// Also for a file that binds nothing. Python.h brings <math.h> and <stdlib.h>, without which an
// unqualified sqrt(float) or abs(float) is another function, and gives other bits.
#include <torch/csrc/utils/pybind.h>
