// Stands in for torch's extension.h in a file that uses pybind11. It has the same type casters.
#pragma once
#include <tensors.h>
#include <torch/csrc/utils/pybind.h>
